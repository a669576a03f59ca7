"""Ray's launcher with the shipped ssh.yaml, less its Docker section, against real sshd."""

import re
import shlex
import shutil
import sys

import pytest
from ruamel.yaml import YAML

from tests.cluster.helpers import HELD_SEARCH_ARGS, StepLimit
from tests.cluster.hosts import HOME, open_hosts, require_programs
from tests.helpers import ROOT, read_trials, wait_until

pytestmark = [pytest.mark.ray, pytest.mark.cluster]
SSH_CONFIG_TEXT = (ROOT / "cluster/ssh.yaml").read_text()
# Answers as EC2's metadata service does once an instance has been given notice.
METADATA_SERVER_SCRIPT = """
import http.server

class Handler(http.server.BaseHTTPRequestHandler):
    def respond(self, is_valid):
        self.send_response(200 if is_valid else 401)
        self.end_headers()
        self.wfile.write(b"secret")

    def do_PUT(self):
        has_lifetime = "X-aws-ec2-metadata-token-ttl-seconds" in self.headers
        self.respond(self.path == "/latest/api/token" and has_lifetime)

    def do_GET(self):
        has_token = self.headers["X-aws-ec2-metadata-token"] == "secret"
        self.respond(self.path == "/latest/meta-data/spot/instance-action" and has_token)

http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


PASSWD_TEXT = f"root:*:0:0::{HOME}:/bin/bash\nsshd:*:100:65534::/run/sshd:/usr/sbin/nologin\n"


def start_sshd(host, directory, public_key, env):
    """Let the owner of `public_key` log in as root, to a shell that has `env`."""
    (directory / "authorized_keys").write_text(public_key)
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in env.items()]
    (directory / "profile").write_text("".join(exports))
    host.run("cp", "profile", f"{HOME}/.bash_profile")
    host.run("mkdir", "/run/sshd")
    host.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", "/run/host_key")
    options = [f"AuthorizedKeysFile={directory}/authorized_keys", "StrictModes=no"]
    argv = shutil.which("sshd"), "-f", "/dev/null", "-h", "/run/host_key"
    host.run(*argv, *(f"-o{option}" for option in options))


def test_ssh_launcher_runs_a_search_on_both_hosts_and_a_drained_worker_saves(tmp_path):
    require_programs("sshd", "ssh", "rsync", "tmux", "curl")
    limit = StepLimit(tmp_path)
    with open_hosts(tmp_path, "laptop", "head", "worker") as (laptop, head, worker):
        (tmp_path / "passwd").write_text(PASSWD_TEXT)  # OpenSSH takes the home from there.
        for host in laptop, head, worker:
            host.run("mount", "--bind", "passwd", "/etc/passwd")
        config = YAML(typ="safe").load(SSH_CONFIG_TEXT)
        del config["docker"]
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
        config["auth"]["ssh_user"] = "root"
        YAML(typ="safe").dump(config, tmp_path / "ssh.yaml")
        laptop.run("mkdir", f"{HOME}/.ssh")
        laptop.run("bash", "-c", re.search("ssh-keygen .*", SSH_CONFIG_TEXT)[0])
        public_key = laptop.run("bash", "-c", f"cat {config['auth']['ssh_private_key']}.pub")
        names = "PATH", "PYTHONPATH", "RAY_TMPDIR", "BIDAF_CACHE", "OMP_NUM_THREADS"
        names += ("RAY_worker_niceness",)
        env = {name: head.env[name] for name in names} | limit.env
        env |= {"TMUX_TMPDIR": "/run", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
        for host in head, worker:
            start_sshd(host, tmp_path, public_key, env)

        laptop.run("ray", "up", "--yes", "--no-config-cache", "ssh.yaml")
        search_argv = "bidaf-search", "run", *HELD_SEARCH_ARGS, "seeds=2", "--address", "auto"
        command = shlex.join([*search_argv, "--out", str(limit.run_directory)])
        laptop.run("ray", "exec", "ssh.yaml", "--tmux", f"{command} > {tmp_path}/log 2>&1")
        limit.wait_until_reached(2)

        worker.start(sys.executable, "-c", METADATA_SERVER_SCRIPT, log=tmp_path / "metadata.log")
        script = ROOT / "cluster/drain-on-spot-notice.sh"
        arguments = "http://127.0.0.1:8000", f"{head.address}:6379"
        worker.run(script, *arguments, env={"RAY_AUTH_MODE": "token"})
        wait_until(lambda: "on worker died. It was preempted" in (tmp_path / "log").read_text())
        assert set(limit.read_saved_steps()) == {None, limit.step}
        limit.remove()
        wait_until(lambda: "Next:" in (tmp_path / "log").read_text())
        assert [trial.state for trial in read_trials(limit.run_directory)] == ["completed"] * 2

        laptop.run("ray", "down", "--yes", "ssh.yaml")
        wait_until(lambda: not any(h.find_processes("raylet/raylet ") for h in (head, worker)))
