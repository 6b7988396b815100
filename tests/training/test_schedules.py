import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.training.schedules import Optimisation


@pytest.mark.parametrize("schedule", ["cosine", "step", "plateau"])
def test_every_schedule_warms_up(schedule):
    settings = Optimisation(steps=100, lr=2, warmup=0.03, schedule=schedule)
    assert [settings.rate(step, []) for step in range(4)] == [0.5, 1, 1.5, 2]


def test_cosine():
    settings = Optimisation(steps=100, lr=2, warmup=0)
    assert [settings.rate(step, []) for step in (0, 50, 99)] == pytest.approx([2, 1, 0], abs=1e-3)


def test_step():
    settings = Optimisation(steps=100, lr=2, warmup=0, schedule="step", milestones=(0.5, 0.75))
    assert [settings.rate(step, []) for step in (49, 50, 75)] == pytest.approx([2, 0.2, 0.02])


def test_each_fall_may_have_its_own_factor():
    fields = {"steps": 100, "lr": 1, "warmup": 0, "schedule": "step", "milestones": (0.5, 0.75)}
    settings = Optimisation(**fields, decay=(0.06, 0.2))
    assert [settings.rate(step, []) for step in (49, 50, 75)] == pytest.approx([1, 0.06, 0.012])
    with pytest.raises(ValueError, match="another number of falls"):
        Optimisation(**fields, decay=(0.1,))


def test_plateau_falls_a_tenth_after_seven_rounds_without_gain():
    settings = Optimisation(steps=100, lr=1, warmup=0, schedule="plateau")
    histories = [[0.5] * 7, [0.5] * 8, [0.5] * 7 + [0.6] * 7, [0.5] + [0.4] * 14]
    assert [settings.rate(50, rounds) for rounds in histories] == pytest.approx([1, 0.9, 1, 0.81])


@given(steps=st.integers(1, 200), rounds=st.integers(1, 20))
def test_the_last_step_is_validated_and_the_count_is_as_asked(steps, rounds):
    settings = Optimisation(steps=steps, lr=1, validations=rounds)
    after = [done for done in range(1, steps + 1) if settings.validates_after(done)]
    assert (len(after), after[-1]) == (min(steps, rounds), steps)
