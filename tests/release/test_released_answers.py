"""Each command still answers with the exit code, error code, keys and types that a release gave."""

import pytest

from release.frozen import HERE, RELEASES, load
from release.scenes import SCENES
from release.shapes import broken_keys
from release.transcript import Transcript


def differences(released, current):
    if current is None:
        yield "the scene no longer runs it"
        return
    for fact in ("exit", "code"):
        if released.get(fact) != current.get(fact):
            yield f"{fact} was {released.get(fact)} and is {current.get(fact)}"
    yield from broken_keys(released["keys"], current["keys"])


@pytest.mark.parametrize("scene", sorted({path.stem for path in HERE.glob("*/answers/*.json")}))
def test_answers_keep_their_shape(scene, make_world):
    transcript = Transcript(make_world())
    SCENES[scene](transcript.world, transcript)
    broken = []
    for release in RELEASES:
        name = f"answers/{scene}.json"
        steps = load(release, name) if (HERE / release / name).exists() else {}
        for line, step in steps.items():
            broken += [f"{release}: {line}: {each}" for each in differences(step, transcript.steps.get(line))]
    assert not broken, "\n".join(broken)
