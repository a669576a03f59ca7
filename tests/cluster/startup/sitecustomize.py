"""Runs at the start of each Python process of a test cluster."""

import os
import pathlib
import signal
import sys

# These two processes of each Ray node only collect metrics and logs. They take seconds of CPU time
# to start, and a raylet exits if the first has not written its ports within 15 s.
if sys.argv[0].endswith("dashboard/agent.py"):
    options = dict(argument.split("=", 1) for argument in sys.argv if "=" in argument)
    for name in "metrics_agent", "metrics_export", "dashboard_agent_listen":
        port_path = f"{options['--session-dir']}/{name}_port_{options['--node-id']}"
        pathlib.Path(f"{port_path}.new").write_text("-1")
        pathlib.Path(f"{port_path}.new").replace(port_path)
if sys.argv[0].endswith(("dashboard/agent.py", "log_monitor.py")):
    signal.pause()

# Once this file exists, a node that it does not list has another release of bidaf.
if "default_worker" in sys.argv[0] and "CURRENT_NODES_PATH" in os.environ:
    path = pathlib.Path(os.environ["CURRENT_NODES_PATH"])
    if path.exists() and os.environ["RAY_CLOUD_INSTANCE_ID"] not in path.read_text():
        sys.modules["bidaf"] = bidaf = type(sys)("bidaf")
        bidaf.__version__ = "0.0.1"
