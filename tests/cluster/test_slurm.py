"""The shipped batch scripts, submitted to a real Slurm."""

import pytest

from benchmarks.faults import check_run_invariants
from bidaf.runs.reader import Run
from tests.cluster.helpers import HELD_SEARCH_ARGS, StepLimit
from tests.cluster.slurm import open_slurm
from tests.helpers import read_trials, wait_until

pytestmark = [pytest.mark.ray, pytest.mark.cluster]


def assert_stopped_in_order(slurm, job_id, limit, trial_count):
    wait_until(lambda: not slurm.run("squeue", "--noheader", "--states=RUNNING,COMPLETING"))
    assert limit.read_saved_steps() == [limit.step] * trial_count, slurm.read_output(job_id)
    assert not (limit.run_directory / "lease.json").exists()
    # The search prints this last, so Slurm's SIGKILL has not ended it.
    assert "Stopped. To resume:" in slurm.read_output(job_id).rpartition("Stopping:")[2]
    for name in "raylet/raylet ", "gcs_server ", "ray::Trial":
        wait_until(lambda name=name: not any(host.find_processes(name) for host in slurm.hosts))


def assert_completed(slurm, job_id, limit, trial_count):
    previous_trials = read_trials(limit.run_directory)
    limit.remove()
    slurm.wait_for_state(job_id, "COMPLETED")
    run = Run(limit.run_directory)
    check_run_invariants(run, previous_trials)
    assert [trial.state for trial in run.trials] == ["completed"] * trial_count
    assert "restarts from step 0" not in slurm.read_output(job_id)


def test_one_node_script_through_time_limit_and_cancellation_loses_no_step(tmp_path):
    limit = StepLimit(tmp_path)
    arguments = *HELD_SEARCH_ARGS, "seeds=2", "--out", limit.run_directory
    with open_slurm(tmp_path, node_count=1, cpus=8) as slurm:
        job_id = slurm.submit("slurm-one-node.sh", *arguments, env=limit.env)
        limit.wait_until_reached(2)

        # The job requeues itself, and a drained node keeps it from starting again at once.
        slurm.run("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=test")
        minutes = int(slurm.read_job(job_id)["RunTime"].split(":")[1])
        slurm.run("scontrol", "update", f"JobId={job_id}", f"TimeLimit={minutes + 2}")
        assert slurm.wait_for_state(job_id, "PENDING")["Restarts"] == "1"
        assert_stopped_in_order(slurm, job_id, limit, 2)

        limit.set(6)
        slurm.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=60", "StartTime=now")
        slurm.run("scontrol", "update", "NodeName=node1", "State=RESUME")
        limit.wait_until_reached(2)
        slurm.run("scancel", job_id)
        assert_stopped_in_order(slurm, job_id, limit, 2)
        assert slurm.read_job(job_id)["JobState"] == "CANCELLED"

        job_id = slurm.submit("slurm-one-node.sh", *arguments, env=limit.env)
        assert_completed(slurm, job_id, limit, 2)


def test_several_nodes_script_saves_on_cancellation_and_outlives_a_failed_node(tmp_path):
    limit = StepLimit(tmp_path)
    arguments = *HELD_SEARCH_ARGS, "seeds=2", "--out", limit.run_directory
    with open_slurm(tmp_path, node_count=2, cpus=1) as slurm:
        job_id = slurm.submit("slurm-several-nodes.sh", *arguments, env=limit.env)
        limit.wait_until_reached(2)
        for host in slurm.hosts:
            (raylet,) = host.find_processes("raylet/raylet ")
            assert raylet.environ()["CUDA_VISIBLE_DEVICES"] == "0,1"
        slurm.run("scancel", job_id)
        assert_stopped_in_order(slurm, job_id, limit, 2)
        assert {trial.host for trial in read_trials(limit.run_directory)} == {"node1", "node2"}

        limit.set(6)
        job_id = slurm.submit("slurm-several-nodes.sh", *arguments, env=limit.env)
        limit.wait_until_reached(2)
        slurm.hosts.pop().close()
        slurm.run("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
        assert_completed(slurm, job_id, limit, 2)
        assert "Its worker on node2 died" in slurm.read_output(job_id)
