from bidaf import Run


def update_trials(run_directory, fields_by_number):
    """Overwrite fields of the stored trial records, and return the reopened run."""
    run = Run(run_directory)
    for number, fields in fields_by_number.items():
        trial = run.trials[number].model_copy(update=fields)
        run.directory.write_bytes(trial.record_path, trial.model_dump_json().encode())
    return Run(run_directory)


def record_costs(run_directory, costs_by_number):
    """Store each trial's (parameter_count, inference_mflops), and return the reopened run."""
    return update_trials(
        run_directory,
        {
            number: {"parameter_count": count, "inference_mflops": mflops}
            for number, (count, mflops) in costs_by_number.items()
        },
    )
