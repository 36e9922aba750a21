"""A calibrator's card as text."""

from vocsense_core.calibrator import CalibratorCard
from vocsense_training.wording import period_text, rounded


def facts(card: CalibratorCard, model_id: str) -> dict[str, str]:
    rows = f"means over {card.clock.interval_s / 60:g} min" if card.clock else "windows"
    weights = sorted(card.blend.items(), key=lambda item: -item[1])
    found = {
        "Model": model_id,
        "Gives": f"{card.target} in {card.unit or 'an unstated unit'}",
        "Method": card.method,
        "Blend": ", ".join(f"{name} {weight:.0%}" for name, weight in weights if weight >= 0.005),
        "Trained on": f"{card.rows} {'simulated ' * card.simulated}{rows}, {period_text(*card.period)}",
        "Range": f"{rounded(card.reference.low, 4)} to {rounded(card.reference.high, 4)}",
        "Sensors": ", ".join(f"{quantity} {serial}" for quantity, serial in card.serials.items()),
        "Sampling": ", ".join(f"{key} {value}".removesuffix(".0") for key, value in card.sampling.items()),
        "Reference": card.parent and f"the box calibrated by {card.parent}",
    }
    return {name: text for name, text in found.items() if text}


def gate_text(card: CalibratorCard) -> str:
    if card.passed:
        return f"Passed. {card.verdict}"
    return f"FAILED. {card.verdict} A box installs it only with --force."


def unstated_text(card: CalibratorCard) -> str:
    names = dict.fromkeys(i.name for i in (card.reference, *card.inputs) if i.unit is None)
    if not names:
        return ""
    return (
        f"No unit is stated for {', '.join(names)}: a box installs the model only after "
        "`vocsense calibrator units MODEL NAME=UNIT...`."
    )


def _cells(*numbers: float) -> str:
    return "".join(f"{rounded(number, 4):>11}" for number in numbers)


def card_text(card: CalibratorCard, model_id: str) -> str:
    lines = [f"{name:<11}{text}" for name, text in facts(card, model_id).items()]
    wide = max(len(name) for name in [*card.scores, *(i.name for i in card.inputs)]) + 2
    units = ["unstated" if i.unit is None else i.unit for i in card.inputs]
    room = max(10, *map(len, units))
    lines += ["", f"{'Input':<{wide}}{'unit':<{room}}{'from':>11}{'to':>11}{'effect':>11}"]
    for i, unit in zip(card.inputs, units, strict=True):
        lines.append(f"{i.name:<{wide}}{unit:<{room}}" + _cells(i.low, i.high, i.effect))
    lines += ["", f"{'On later data':<{wide + room}}{'RMSE':>11}{'MAE':>11}{'R²':>11}"]
    for name, score in card.scores.items():
        lines.append(f"{name:<{wide + room}}" + _cells(score.rmse, score.mae, score.r2))
    notes = [*card.findings, *filter(None, [unstated_text(card)])]
    return "\n".join([*lines, "", *(f"- {text}" for text in notes), gate_text(card)])
