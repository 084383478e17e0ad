"""A Ray on this machine alone, which contacts no one."""

import os
import secrets
import site
import socket
from pathlib import Path

from deployments.ray_settings import NO_REPORTS

USER_HOME = "ADAPTIVE_USER_HOME"  # Replicas go back to it, for the user's model caches and credentials.

# Ray's housekeeping shares the cores with the model, and one busy core stalls a whole matmul.
LIGHT_HOUSEKEEPING = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_HAPROXY_NBTHREAD": "1",
    "RAY_SERVE_EVENT_LOOP_MONITORING_INTERVAL_S": "60",
    "RAY_enable_metrics_collection": "0",  # Ray's own, which nothing here reads.
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_event_stats": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",  # The node's statistics, for a dashboard that isn't started.
    # These timers serve clusters that grow, move objects between nodes, and start many workers.
    "RAY_gcs_pull_resource_loads_period_milliseconds": "60000",
    "RAY_object_manager_timer_freq_ms": "10000",
    "RAY_raylet_check_gc_period_milliseconds": "10000",
    "RAY_kill_idle_workers_interval_ms": "10000",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_worker_niceness": "0",  # By default the engine would yield to any other process.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def user_home() -> Path:
    return Path(os.environ.get(USER_HOME) or Path.home())


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or user_home() / ".local/state") / "adaptive-verify"


def local_ray_environment(home: Path) -> dict[str, str]:
    """Ray's head probes cloud metadata addresses unless its HOME holds a bootstrap config, so it gets `home`."""
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    if not (token := home / ".ray/auth_token").exists():  # Ray would make one too, and say so on the terminal.
        token.parent.mkdir(exist_ok=True, mode=0o700)
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
    return {
        **{name: os.environ.get(name, value) for name, value in LIGHT_HOUSEKEEPING.items()},
        **NO_REPORTS,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite the name: the node's address is then loopback.
        "HOME": str(home),
        USER_HOME: str(user_home()),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def haproxy_environment(folder: Path) -> dict[str, str]:
    """Its files and side ports, apart from any other server's. `folder` is private, as its sockets take commands."""
    files = {"CONFIG_FILE_LOC": "config", "SOCKET_PATH": "admin", "SERVER_STATE_BASE": "", "SERVER_STATE_FILE": "state"}
    files |= {"EXPORTER_SOCKET_PATH": "exporter", "METRICS_SOCKET_PATH": "metrics"}
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return {
            **{f"RAY_SERVE_HAPROXY_{name}": str(folder / file) for name, file in files.items()},
            "RAY_SERVE_HAPROXY_METRICS_PORT": "0",
            "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": str(spare.getsockname()[1]),
        }
