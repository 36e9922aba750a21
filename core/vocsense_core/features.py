"""A PID window's wavelet denoising and its 12 time and 4 frequency features, for box and training alike."""

import math
from functools import lru_cache

import numpy as np
import pywt
from numpy.typing import ArrayLike, NDArray

from vocsense_core.units import PPB

FEATURE_UNITS = {
    "mean": PPB,
    "std": PPB,
    "skewness": "",
    "kurtosis": "",
    "max": PPB,
    "min": PPB,
    "peak_to_peak": PPB,
    "rms": PPB,
    "crest": "",
    "shape": "",
    "impulse": "",
    "clearance": "",
    "mean_frequency": PPB,  # in this family of features it names the spectrum's mean amplitude
    "centroid_frequency": "Hz",
    "rms_frequency": "Hz",
    "frequency_std": "Hz",
}
FEATURE_NAMES = tuple(FEATURE_UNITS)
FEATURE = "{}_f_{}"  # a feature's name as a signal, from its quantity's and its own

_WAVELET = pywt.Wavelet("db2")
_LEVELS = 3  # at 100 Hz all below 6 Hz is left alone, and a PID takes seconds to respond
_MAD_TO_SD = 1 / 0.6745


def sampling_of(rate_hz: float, samples: int) -> dict[str, float | str]:
    """The settings that the features depend on. A box must have those that its model was trained with."""
    return {"rate_hz": float(rate_hz), "samples": float(samples), "denoise": f"{_WAVELET.name}/{_LEVELS}"}


def denoise(window: ArrayLike) -> NDArray[np.float64]:
    """Soft thresholding at Donoho and Johnstone's universal level, with noise judged on the finest scale."""
    smooth = np.array(window, np.float64)
    size = len(smooth)
    details = []
    for _ in range(min(_LEVELS, pywt.dwt_max_level(size, _WAVELET.dec_len))):
        smooth, detail = pywt.dwt(smooth, _WAVELET)
        details.append(detail)
    if not details:
        return smooth
    finest = np.abs(details[0])
    middle = len(finest) // 2
    finest.partition(middle)
    threshold = finest[middle] * _MAD_TO_SD * math.sqrt(2 * math.log(size))
    for detail in reversed(details):
        detail -= detail.clip(-threshold, threshold)
        smooth = pywt.idwt(smooth[: len(detail)], detail, _WAVELET)
    return smooth[:size]


def window_features(window: ArrayLike, rate_hz: float) -> NDArray[np.float64]:
    """The features of a window without gaps, in the order of `FEATURE_NAMES`. A ratio of zeros is 0."""
    samples = np.asarray(window, np.float64)
    size = len(samples)
    mean, top, bottom = float(samples.sum()) / size, float(samples.max()), float(samples.min())
    if top == bottom:
        mean = top  # rounding in the sum must not give a flat window a shape
    centred = samples - mean
    squares = centred * centred
    variance = float(centred @ centred) / size
    rms = math.sqrt(variance + mean * mean)
    peak = max(top, -bottom)
    magnitude = samples if bottom >= 0 else np.abs(samples)
    mean_magnitude = mean if bottom >= 0 else float(magnitude.sum()) / size
    root_amplitude = (float(np.sqrt(magnitude).sum()) / size) ** 2

    spectrum = np.abs(np.fft.rfft(centred))
    total, first, second = (_frequency_powers(size, rate_hz) @ spectrum).tolist()
    centroid, mean_square = _ratio(first, total), _ratio(second, total)
    return np.array(
        [
            mean,
            math.sqrt(variance),
            _ratio(float(squares @ centred) / size, variance**1.5),
            _ratio(float(squares @ squares) / size, variance * variance),
            top,
            bottom,
            top - bottom,
            rms,
            _ratio(peak, rms),
            _ratio(rms, mean_magnitude),
            _ratio(peak, mean_magnitude),
            _ratio(peak, root_amplitude),
            2 * total / size / len(spectrum),
            centroid,
            math.sqrt(mean_square),
            math.sqrt(max(mean_square - centroid * centroid, 0.0)),
        ]
    )


@lru_cache(maxsize=4)
def _frequency_powers(size: int, rate_hz: float) -> NDArray[np.float64]:
    return np.fft.rfftfreq(size, 1 / rate_hz) ** np.arange(3.0)[:, None]


def _ratio(above: float, below: float) -> float:
    return above / below if below else 0.0
