"""`fedwild download`, with a folder standing in for the hub."""

import hashlib
import shutil

import pytest

from fedwild.encoders import hub

NAME = "maker/tiny"


@pytest.fixture
def published(monkeypatch, tiny_encoder, tmp_path):
    folder, asked = shutil.copytree(tiny_encoder, tmp_path / "hub"), []
    digests = tuple(hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in hub.FILES)

    def hf_hub_download(repository, name, revision):
        asked.append((repository, revision))
        return str((folder / name).resolve(strict=True))

    monkeypatch.setattr(hub, "PINNED", {NAME: hub.Pin("a" * 40, digests, "A test model")})
    monkeypatch.setattr("huggingface_hub.hf_hub_download", hf_hub_download)
    return folder, asked


def test_a_carried_folder_trains_without_the_hub(command, published, train, tmp_path, monkeypatch):
    code, output, _ = command("download", "--to", tmp_path / "stick")
    assert (code, set(published[1])) == (0, {(NAME, "a" * 40)})
    shutil.rmtree(published[0])
    assert hub.CARRIED in output
    monkeypatch.setenv(hub.CARRIED, str(tmp_path / "stick"))
    run = train("recipe=closed_form", "rounds=0", f"model.encoder={NAME}")
    assert run.folder.config().model.resolved.source == NAME


def test_other_bytes_than_the_pinned_ones_are_refused(command, published):
    (published[0] / "config.json").write_text("{}")
    code, _, error = command("download")
    assert (code, "that FedWild was tested with" in error) == (2, True)


def test_a_missing_encoder_says_how_to_bring_it(command, published, stripes, tmp_path):
    shutil.rmtree(published[0])
    settings = ("recipe=closed_form", f"model.encoder={NAME}", f"data.path={stripes}")
    code, _, error = command("run", *settings, "data.image_size=12", "--out", tmp_path / "run")
    assert (code, "fedwild download --to DIR" in error) == (2, True)
