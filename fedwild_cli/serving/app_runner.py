"""Answers one task at a site, with the app that came with it, if the site accepts that app.

It replaces `flwr-clientapp`, which runs any app, and picks the folder to import it from by names
that the server gives.
"""

import hashlib
import json
import re
import signal
import sys
import tempfile
import tomllib
import traceback
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

from flwr.app import Context, Error, Message

from fedwild.flower_internals import (
    ErrorCode,
    HeartbeatSender,
    RuntimeHttpClient,
    RuntimeTokenHttpInterceptor,
    SubStatus,
    load_app,
    make_simple_http_retry_invoker,
    make_task_heartbeat_fn_http,
    pull_task_input,
    push_message,
    push_task_output,
    start_parent_process_monitor,
)

PROJECT, MANIFEST = "pyproject.toml", ".info/CONTENT"
LARGEST_APP = 64 * 2**20


@dataclass(frozen=True)
class App:
    """A bundle, as far as it can act at a site: its files, and which object in them is started."""

    version: str
    files: dict[str, bytes]
    entry: str

    @classmethod
    def read(cls, bundle: bytes) -> Self:
        """Read a bundle in memory. Of its pyproject.toml, which varies, nothing else is used."""
        with ZipFile(BytesIO(bundle)) as archive:
            entries = [each for each in archive.infolist() if not each.is_dir()]
            if sum(each.file_size for each in entries) > LARGEST_APP:
                raise ValueError("The app is too large.")
            files = {each.filename: archive.read(each) for each in entries}
        files.pop(MANIFEST, None)
        project = tomllib.loads(files.pop(PROJECT).decode())
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in files):
            raise ValueError("The app has a file outside its own folder.")
        version = re.sub(r"[^\w.+-]", "?", str(project["project"]["version"]))[:32]
        return cls(version, files, project["tool"]["flwr"]["app"]["components"]["clientapp"])

    @property
    def hash(self) -> str:
        """The same for the same code, however it was bundled."""
        digests = {name: hashlib.sha256(each).hexdigest() for name, each in self.files.items()}
        content = json.dumps([self.entry, digests], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def __str__(self) -> str:
        return f"version {self.version} (app {self.hash})"

    def unpacked(self, parent: Path) -> Path:
        """Return a folder with exactly the files that were hashed."""
        if not (folder := parent / self.hash).exists():
            draft = Path(tempfile.mkdtemp(dir=parent))
            for name, content in self.files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
            draft.rename(folder)
        return folder


@dataclass(frozen=True)
class Rule:
    """Which apps a site runs."""

    hashes: list[str] | None
    """None: any app."""
    refusal: str
    """What both sides are told of another app."""


def reply_to(message: Message, context: Context, bundle: bytes, rule: Rule, home: Path) -> Message:
    """Return the app's reply or, with none of the app unpacked, the site's refusal."""
    try:
        app = App.read(bundle)
        # A policy may also pin one exact bundle.
        names = {app.hash, hashlib.sha256(bundle).hexdigest()}
        if rule.hashes is not None and names.isdisjoint(rule.hashes):
            reason = f"The run brings {app}. {rule.refusal}"
            print(f"Refused an app: {reason}", file=sys.stderr)
            return Message(Error(ErrorCode.INVALID_FAB, reason), reply_to=message)
        reply: Message = load_app(app.entry, ImportError, app.unpacked(home))(message, context)
        return reply
    except Exception:
        # Exception text may name files, and so stays here.
        traceback.print_exc()
        failure = Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, "See the site's own log.")
        return Message(failure, reply_to=message)


def run_task(address: str, token: str, rule: dict[str, Any], home: str, parent: int) -> None:
    """Fetch a task's message from the SuperNode, and hand back the reply."""
    # Flower raises it when the task is withdrawn, or the parent has gone.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    start_parent_process_monitor(parent)
    client = RuntimeHttpClient.from_server_address(
        server_address=address,
        insecure=True,
        root_certificates=None,
        interceptors=[RuntimeTokenHttpInterceptor(token)],
        retry_invoker=make_simple_http_retry_invoker(),
    )
    HeartbeatSender(make_task_heartbeat_fn_http(client)).start()
    context, status = None, SubStatus.FAILED
    try:
        message, context, _, fab = pull_task_input(client)
        reply = reply_to(message, context, fab.content, Rule(**rule), Path(home))
        push_message(client, reply, context)
        status = SubStatus.COMPLETED
    finally:
        push_task_output(client, context, status, "")
