"""The methods by name."""

from vocsense_training.outlook.grey_methods import Grey
from vocsense_training.outlook.growth import boosted_growth, damped_trend, last_value, pooled_growth
from vocsense_training.outlook.history import Method

AUTO = "auto"
BASELINE = "last-value"
IGNORING_DRIVERS = (BASELINE, "damped-trend", "gm11")

# Prior weights for `auto`, since a short panel's backtest is mostly noise. Pooled growth learns from
# every region, and the grey models are four variants of one idea that does not start from the last value.
PRIOR_WEIGHTS = {
    BASELINE: 1.0,
    "damped-trend": 1.0,
    "pooled-growth": 4.0,
    "catboost": 1.0,
    **dict.fromkeys(["gm11", "gm1n", "gm1n-markov", "grey-catboost"], 0.2),
}


def methods(name: str = AUTO, markov_states: int = 3, grey_residuals: bool = False) -> dict[str, Method]:
    """Those that `name` needs, with the baseline to score it against."""
    every: dict[str, Method] = {
        BASELINE: last_value,
        "damped-trend": damped_trend,
        "pooled-growth": pooled_growth,
        "catboost": boosted_growth,
        "gm11": Grey(False, grey_residuals),
        "gm1n": Grey(True, grey_residuals),
        "gm1n-markov": Grey(True, grey_residuals, markov_states),
        "grey-catboost": Grey(True, grey_residuals, markov_states, boosted=True),
    }
    return every if name == AUTO else {each: every[each] for each in (BASELINE, name)}
