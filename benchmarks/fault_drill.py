"""Hurts a real deployment on loopback, and checks that each run survives and names the cause.

    python benchmarks/fault_drill.py [FAULT...]

It needs Linux with user namespaces, and `fedwild download`. It exits with 1 if a check fails.
"""

import json
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from fault_drill_rig import (
    SERVICE,
    SITES,
    SOLVED,
    VICTIM,
    Rig,
    Run,
    enter_own_mount_namespace,
    small_disk,
)
from safetensors.numpy import load

OTHERS = [site for site in SITES if site != VICTIM]


class DrillFailed(Exception):
    """The deployment did not do what it promises."""


def require(holds: object, promise: str) -> None:
    if not holds:
        raise DrillFailed(f"expected {promise}")


def finishes(run: Run, rounds: int) -> str:
    """Require a completed run that has every round once, and return what it said."""
    code, said = run.end()
    require(code == 0, f"the run to finish, but it said: {said}")
    status = json.loads((run.folder / "summary.json").read_text())["status"]
    require(status == "completed", "a completed summary")
    numbers = [line["round"] for line in run.lines()]
    require(numbers == list(range(1, rounds + 1)), f"each round once, not {numbers}")
    return said


def goes_on_without_victim(run: Run, rounds: int, cause: str, rejoins: bool = True) -> str:
    """Require that only the victim was missed, for the cause. Return the reason that was given."""
    said, lines = finishes(run, rounds), run.lines()
    require(all(set(OTHERS) <= set(line["contributed"]) for line in lines), "the others throughout")
    missed = [line for line in lines if VICTIM in line["absent"]]
    require(missed, "the fault to cost the victim a round")
    reason = missed[0]["absent"][VICTIM]
    require(re.search(cause, reason) and reason in said, f"the cause '{cause}', not '{reason}'")
    require(VICTIM in lines[-1]["contributed"] or not rejoins, "the victim to rejoin")
    return f"missed rounds {[line['round'] for line in missed]}: {reason}"


def resumes_unharmed(rig: Rig, run: Run, ending: tuple[int, str], cause: str) -> str:
    """Require a failure that names the cause, then a resumed run equal to an untroubled one."""
    (code, said), kept = ending, run.lines()
    require(code == 1 and cause in said, f"exit code 1 and '{cause}', not {code} and: {said}")
    rig.bring_up()
    run.resume()
    finishes(run, 3)
    require(kept and run.lines()[: len(kept)] == kept, "the finished rounds to be kept")
    model = (run.folder / "model.safetensors").read_bytes()
    require(model == untroubled_model(rig), "the model of an untroubled run")
    reason = next(line for line in said.splitlines() if cause in line)
    return f"resumed after round {len(kept)} to the same model: {reason}"


@cache
def untroubled_model(rig: Rig) -> bytes:
    finishes(run := Run(rig, "untroubled", "rounds=3"), 3)
    return (run.folder / "model.safetensors").read_bytes()


def site_killed(rig: Rig) -> str:
    run = Run(rig, "site-killed", "rounds=16")
    rig.wait_for_training(run.rounds_done)
    rig.kill(SERVICE)
    rig.bring_up()
    return goes_on_without_victim(run, 16, "went offline|restarted")


def site_killed_while_uploading(rig: Rig) -> str:
    run = Run(rig, "upload-cut", "rounds=3", "round.deadline=30")
    rig.wait_for(run.rounds_done)
    rig.cable.bytes_left = 200_000  # about half of a reply
    rig.wait_for(lambda: rig.cable.bytes_left <= 0)
    rig.kill(SERVICE)
    rig.cable.bytes_left = float("inf")
    return goes_on_without_victim(run, 3, "deadline|went offline", rejoins=False)


def site_ten_times_too_slow(rig: Rig) -> str:
    run = Run(rig, "slow", "rounds=4", "train.epochs=30", "round.deadline=35")
    rig.wait_for(run.rounds_done)
    with rig.slowed(10):
        return goes_on_without_victim(run, 4, "missed the deadline", rejoins=False)


def site_scales_its_update(factor: str, cause: str) -> Callable[[Rig], str]:
    def drill(rig: Rig) -> str:
        run = Run(rig, f"times-{factor}", "rounds=3")
        rig.wait_for(run.rounds_done)
        rig.factor_file.write_text(factor)
        try:
            rig.wait_for(lambda: run.rounds_done() >= 2)
        finally:
            rig.factor_file.unlink()
        return goes_on_without_victim(run, 3, cause)

    return drill


def site_disk_full(rig: Rig) -> str:
    run = Run(rig, "site-disk", "rounds=8")
    rig.wait_for(run.rounds_done)
    with rig.full("site"):
        rig.wait_for(lambda: run.lines()[-1]["absent"] or run.rounds_done() == 7)
    return goes_on_without_victim(run, 8, "disk is full")


def superlink_killed(rig: Rig) -> str:
    run = Run(rig, "superlink-killed", "rounds=3")
    rig.wait_for_training(run.rounds_done)
    rig.kill("superlink")
    return resumes_unharmed(rig, run, run.end(), "Lost the connection to the SuperLink")


def server_disk_full(rig: Rig) -> str:
    run = Run(rig, "server-disk", "rounds=3")
    rig.wait_for(run.rounds_done)
    with rig.full("server"):
        ending = run.end()
    return resumes_unharmed(rig, run, ending, "No space left on device")


@cache
def untroubled_head(rig: Rig) -> list[bytes]:
    finishes(run := Run(rig, "untroubled-head", kind=SOLVED), 0)
    return solved_model(run)


def solved_model(run: Run) -> list[bytes]:
    return [(run.folder / f"{name}.safetensors").read_bytes() for name in ("model", "guard")]


def same_model(first: list[bytes], second: list[bytes]) -> bool:
    """A file's metadata is in no fixed order."""
    pairs = zip(map(load, first), map(load, second), strict=True)
    return all(a.keys() == b.keys() and all((a[k] == b[k]).all() for k in a) for a, b in pairs)


def site_killed_while_encoding(rig: Rig) -> str:
    shutil.rmtree(rig.disks["site"] / "cache", ignore_errors=True)
    run = Run(rig, "encoding-cut", kind=SOLVED)
    rig.wait_for(lambda: re.match("[1-9]", rig.victims_activity().get("reason") or ""))
    reached = rig.victims_activity()["reason"]
    rig.kill(SERVICE)
    kept = list(rig.disks["site"].glob("cache/features/*/*.safetensors"))
    rig.bring_up()
    said = finishes(run, 0)
    require(kept and all(each.exists() for each in kept), "its finished features to be kept")
    require(f"{VICTIM} was lost" in said and "went without" not in said, f"a wait, not: {said}")
    require(same_model(solved_model(run), untroubled_head(rig)), "the model of an untroubled run")
    return f"killed after {reached}; the run waited, and gave the same model"


def server_killed_after_planning(rig: Rig) -> str:
    run = Run(rig, "plan-cut", kind=SOLVED)
    rig.wait_for((run.folder / "config.yaml").exists)
    rig.kill("superlink")
    plan = (run.folder / "plan.json").read_bytes()
    require(run.end()[0] == 1 and not (run.folder / "model.safetensors").exists(), "no model yet")
    rig.bring_up()
    rig.wait_for(lambda: '"interrupted"' in (run.folder / "summary.json").read_text(), 30)
    run.resume()
    finishes(run, 0)
    choices = json.loads((run.folder / "summary.json").read_text())["plan"]
    require(choices == json.loads(plan)["choices"], "the stored plan to be followed")
    require(same_model(solved_model(run), untroubled_head(rig)), "the model of an untroubled run")
    return "its summary said interrupted; resumed on the stored plan to the same model"


FAULTS: dict[str, Callable[[Rig], str]] = {
    "nan": site_scales_its_update("nan", "NaN"),
    "huge-update": site_scales_its_update("1000", "times the size|dwarfs"),
    "site-disk-full": site_disk_full,
    "server-disk-full": server_disk_full,
    "superlink-killed": superlink_killed,
    "site-killed": site_killed,
    "encoding-cut": site_killed_while_encoding,
    "plan-cut": server_killed_after_planning,
    "site-slow": site_ten_times_too_slow,
    "upload-cut": site_killed_while_uploading,
}


def survives(rig: Rig, fault: str) -> bool:
    rig.bring_up()
    started = time.monotonic()
    try:
        verdict, outcome = "ok", FAULTS[fault](rig)
    except (DrillFailed, TimeoutError) as failure:
        verdict, outcome = "FAILED", str(failure)
    print(f"{verdict:6} {fault:16} {time.monotonic() - started:4.0f} s  {outcome}", flush=True)
    return verdict == "ok"


def main(faults: list[str]) -> int:
    if unknown := set(faults) - FAULTS.keys():
        sys.exit(f"Unknown fault {unknown.pop()}. Choose from: {', '.join(FAULTS)}.")
    enter_own_mount_namespace([sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory(prefix="fault-drill-") as folder:
        rig = Rig(Path(folder))
        with small_disk(rig.disks["server"]), small_disk(rig.disks["site"]), rig:
            # One failure may leave the deployment in any state, so the drill ends there.
            return 0 if all(survives(rig, fault) for fault in faults or FAULTS) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
