"""A real Slurm cluster on test hosts. Its GPUs are only declared."""

import contextlib
import os
import re

from tests.cluster.hosts import open_hosts, require_programs
from tests.helpers import ROOT, wait_until

GPU_FILES = "/dev/zero", "/dev/full"  # Slurm requires a device file for each GPU.
_CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
AuthType=auth/munge
AuthInfo=cred_expire=10
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={nodes} CPUs={cpus} RealMemory=40000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, hosts, directory):
        self.hosts, self._directory = hosts, directory

    def run(self, *argv, env=None):
        return self.hosts[0].run(*argv, env=env)

    def submit(self, script, *arguments, options=(), env=None):
        """Submit a script of cluster/, and return the job id."""
        argv = "sbatch", "--parsable", *options, ROOT / "cluster" / script, *arguments
        return self.run(*argv, env=env).strip()

    def read_job(self, job_id):
        """Return the fields of `scontrol show job`."""
        return dict(re.findall(r"(\w+)=(\S*)", self.run("scontrol", "show", "job", job_id)))

    def wait_for_state(self, job_id, *states):
        def read_job_in_state():
            job = self.read_job(job_id)
            assert job["JobState"] != "FAILED" or "FAILED" in states, self.read_output(job_id)
            return job["JobState"] in states and job

        return wait_until(read_job_in_state, seconds=600)

    def read_output(self, job_id):
        return (self._directory / f"slurm-{job_id}.out").read_text()


@contextlib.contextmanager
def open_slurm(directory, node_count, cpus):
    """Yield a Slurm cluster whose first node is also its controller."""
    require_programs("slurmctld", "slurmd", "sbatch", "munged")
    names = [f"node{index + 1}" for index in range(node_count)]
    (directory / "slurm.conf").write_text(_CONFIG.format(nodes=",".join(names), cpus=cpus))
    (directory / "gres.conf").write_text("".join(f"Name=gpu File={f}\n" for f in GPU_FILES))
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "munge.key").chmod(0o600)
    with open_hosts(directory, *names) as hosts:
        for host in hosts:
            host.env["SLURM_CONF"] = str(directory / "slurm.conf")
            host.run("mkdir", "/run/munge", "/run/slurmd", "/run/slurmctld")
            files = [f"--{kind}-file=/run/munge/{kind}" for kind in ("log", "pid", "seed")]
            host.run("munged", "--force", f"--key-file={directory / 'munge.key'}", *files)
        hosts[0].start("slurmctld", "-D", log=directory / "slurmctld.log")
        for host in hosts:
            host.start("slurmd", "-D", log=directory / f"slurmd-{host.name}.log")
        sinfo_argv = "sinfo", "--noheader", "--Node", "--format=%T"
        wait_until(lambda: hosts[0].run(*sinfo_argv, check=False).split() == ["idle"] * node_count)
        yield Slurm(hosts, directory)
