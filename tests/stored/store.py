"""Stores what this release writes, for every later one to open. Never change what is stored.

python -m tests.stored.store WORK     # a new folder, whose path the stored configs will name
"""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

import fedwild
from client_app.respond import respond
from fedwild import wire
from fedwild.config.compose import compose_config
from fedwild.payload import unpack_json
from fedwild.runs.folder import RunFolder
from server_app.link import InProcessLink
from server_app.reporting import Reporter
from server_app.run import execute
from tests.conftest import CLASSES, PALETTES, SMALL, PowerCut, write_stripes_into

SETTINGS = (*SMALL, "model.neck=8", "data.holdout=zoo", "data.calibration_share=0.25")
POLICY = "format: 1\nname: rust-0\nstate: state\ndata: {default: data}\nprivacy: {budget: 5}\n"
LEFT_OUT = shutil.ignore_patterns("cache", "data", "report.html", "*.lock")


def train(work, name, before_answer):
    def relay(body):
        before_answer(unpack_json(wire.decode(body)["request"]), body)
        return respond(body, {"partition-id": 0})

    config = compose_config([*SETTINGS, f"data.path={work / 'stripes.zip'}"])
    execute(config, RunFolder(work / name), InProcessLink(relay), Reporter(print), resume=False)


def main(work):
    data, site = work / "data", work / "site"
    for domain in PALETTES:
        for pattern in CLASSES:
            write_stripes_into(data / domain / pattern, pattern, domain, 8)
    shutil.make_archive(work / "stripes", "zip", data)
    shutil.copytree(data / "rust", site / "data")
    (site / "policy.yaml").write_text(POLICY)

    def also_ask_the_deployed_site(request, body):
        if request["site"] == "rust-0" and request["round"] < 2:
            respond(body, {"policy": str(site / "policy.yaml")})

    def cut(request, body):
        if request["round"] == 2:
            raise PowerCut

    train(work, "finished", also_ask_the_deployed_site)
    with suppress(PowerCut):
        train(work, "interrupted", cut)
    probes = [np.array(Image.open(data / "zoo" / name / "0.png")) for name in CLASSES]
    audit = [Path(sys.executable).with_name("fedwild"), "audit", site / "state", "--json"]
    expected = {
        "predictions": fedwild.load(work / "finished").predict(probes),
        "audit": json.loads(subprocess.check_output(audit)),
    }
    (work / "expected.json").write_text(json.dumps(expected, indent=1))
    shutil.copytree(work, Path(__file__).with_name(fedwild.__version__), ignore=LEFT_OUT)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
