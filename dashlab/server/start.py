"""Starts Streamlit on our app and settings, from a checkout or an installed copy."""

import os
import signal
from pathlib import Path

from streamlit.web import cli

from dashlab.jobs.cluster.host import SCHEDULER_VARIABLE, cluster_at
from dashlab.jobs.validation import file_or_ranks, resolve_path, validate
from dashlab.records import limits
from dashlab.records.sizes import MIB
from dashlab.ui.session.access import given_join_code, is_loopback
from dashlab.ui.sidebar.source import OPEN_VARIABLE


def site_folder() -> Path:
    """Holds app.py, pages/ and .streamlit/. Streamlit reads the settings that lie beside the app."""
    package = Path(__file__).parents[1]
    return package / "site" if (package / "site").is_dir() else package.parent


def access_flags(host: str | None) -> list[str]:
    """Streamlit's flags for who may connect. A join code that is set means visitors, as through a proxy."""
    flags = [f"--server.address={host}"] if host else []
    if given_join_code() or (host and not is_loopback(host)):
        # Visitors reach a shared server under names that it cannot know. The join code guards it instead.
        flags.append("--server.allowedHosts=*")
        # Streamlit holds an upload in memory before any page can refuse it.
        flags.append(f"--server.maxUploadSize={max(1, limits.VISITOR_UPLOAD_BYTES.value // MIB)}")
    elif host:
        flags += [f"--server.allowedHosts={name}" for name in ("localhost", "127.0.0.1", host)]
    return flags


def start_server(file: str | None, host: str | None, port: int | None, scheduler: str | None = None) -> None:
    if file:
        path = resolve_path(file)
        validate(file_or_ranks(path, Path(path).name))
        os.environ[OPEN_VARIABLE] = path
    if scheduler := scheduler or os.environ.get(SCHEDULER_VARIABLE):
        workers = cluster_at(scheduler).connection.workers
        print(
            f"\n  Jobs go to {scheduler}. Workers now: {len(workers)}, with a GPU: {sum(workers.values())}.", flush=True
        )
        os.environ[SCHEDULER_VARIABLE] = scheduler
    flags = access_flags(host)
    if port:
        flags.append(f"--server.port={port}")
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        # The web server closes its connections in good order only for SIGTERM and Ctrl-C.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    cli.main(["run", str(site_folder() / "app.py"), *flags], prog_name="dashlab")
