"""The environment of Ray's processes, on this machine and on Kubernetes. Ray reads it on import."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adaptive.config import Ingress

NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Even a disabled reporter says that it is disabled.
}
LONGEST_STREAM_SECONDS = 3600


def ingress_settings(ingress: Ingress, given: Mapping[str, str] = {}) -> dict[str, str]:
    """HAProxy passes a replica's bytes on as they are. Serve's Python proxy is slower, but can route by session.
    The variables that a user has `given` win."""
    defaults = {
        "RAY_SERVE_ENABLE_HA_PROXY": "0" if ingress.session_affinity else "1",
        # HAProxy is replaced whenever a replica comes or goes, and the old one cuts its streams after this long.
        "RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S": str(max(LONGEST_STREAM_SECONDS, round(ingress.drain_seconds))),
        "RAY_SERVE_HAPROXY_RETRY_ON": "conn-failure",
        "RAY_SERVE_HAPROXY_LOG_TARGET": "/dev/null",  # By default every request's URL goes to a syslog port.
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",  # A Python process would parse a log line for each request.
        "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "3",  # A dead proxy is replaced after three checks.
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": "1",  # HAProxy tries another replica if one has closed.
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
        "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
        "RAY_SERVE_ENABLE_TASK_EVENTS": "0",
    }
    settings = {name: given.get(name, value) for name, value in defaults.items()}
    # Once HAProxy has spliced a request's body it misses the client's leaving, and the engine writes on for no one.
    # Serve has no setting for that, so the line rides on one that it copies into HAProxy's defaults.
    settings["RAY_SERVE_HAPROXY_RETRY_ON"] += "\n    no option splice-request"
    return settings
