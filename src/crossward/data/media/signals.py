"""WFDB, EDF, WAV and NumPy signals, in physical units."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy

from crossward.extensions import optional

MOST_SAMPLES = 2_000_000_000  # in a file, over all its channels
MOST_READ = 50_000_000
TO_MILLIVOLTS = {"v": 1e3, "uv": 1e-3, "µv": 1e-3, "μv": 1e-3}


class Channel(NamedTuple):
    name: str
    rate: float
    values: np.ndarray  # NaN in a gap; voltages in mV


class Span(NamedTuple):
    """Seconds from the signal's start. At most the last `longest` of them are read."""

    first: float = 0.0
    last: float = math.inf
    longest: float = math.inf

    def samples(self, length: int, rate: float, channels: int) -> tuple[int, int]:
        if length * channels > MOST_SAMPLES:
            raise ValueError(f"it has {length * channels:,} samples; the limit is {MOST_SAMPLES:,}")
        stop = math.floor(min(length, self.last * rate + 1e-6))
        start = math.ceil(max(self.first * rate, stop - self.longest * rate) - 1e-6)
        if (stop - start) * channels > MOST_READ:
            raise ValueError(f"the limit is {MOST_READ:,} samples; lower task.signal_length")
        return min(start, stop), stop


def read_signal(
    path: Path, span: Span, names: Sequence[str] | None = None, rate: float | None = None
) -> list[Channel]:
    """`names` picks the channels of a WFDB or EDF file, and names those of the other formats."""
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"a signal's name must end in {', '.join(READERS)}")
    wanted = [name.strip().lower() for name in names or ()]
    channels = [
        Channel(name, float(own_rate), np.where(np.isfinite(values), values, np.nan))
        for name, own_rate, values in reader(path, span, wanted, rate)
    ]
    return [channel for channel in channels if not np.isnan(channel.values).all()]


def _distinct(labels: Sequence[str]) -> list[str]:
    """In lower case. Of channels that share a name, all but the last are numbered: ecg#1, ecg."""
    names = [label.strip().lower() for label in labels]
    for n, name in enumerate(names):
        if name in names[n + 1 :]:
            names[n] = next(new for k in count(1) if (new := f"{name}#{k}") not in names)
    return names


def _picked(labels: Sequence[str], wanted: list[str]) -> dict[int, str]:
    """The name of each wanted channel, by its position. A repeated label picks all that have it."""
    names = _distinct(labels)
    picked = {
        n: name
        for n, name in enumerate(names)
        if not wanted or name in wanted or labels[n].strip().lower() in wanted
    }
    if not picked:
        raise ValueError(f"it has none of the channels {wanted}, only {names}")
    return picked


def _in_millivolts(values: np.ndarray, unit: str) -> np.ndarray:
    return values * TO_MILLIVOLTS.get(unit.strip().lower(), 1.0)


def _wfdb(path: Path, span: Span, wanted: list[str], _: float | None) -> Iterator[Channel]:
    wfdb = optional("wfdb", "signals")
    record = path.resolve().with_suffix("")  # an absolute path is never taken for a URL
    header = wfdb.rdheader(str(record), rd_segments=True)
    labels = [name or str(n + 1) for n, name in enumerate(header.sig_name)]
    picked = _picked(labels, wanted)
    segmented = isinstance(header, wfdb.MultiRecord)
    if segmented and header.layout == "variable" and len(set(labels)) < len(labels):
        raise ValueError("its segments are matched by channel name, and two share one; rename one")
    if segmented and not header.sig_len:
        raise ValueError(f"its header lacks the number of samples; add it, {sum(header.seg_len)}")
    length = header.sig_len or _frames_on_disk(header, record.parent)
    start, stop = span.samples(length, header.fs, header.n_sig)
    if start == stop:
        return
    if header.sig_len:
        read = wfdb.rdrecord(str(record), start, stop, list(picked), smooth_frames=False)
    else:
        read = _rdrecord_of_length(length, header, record.parent, start, stop, list(picked))
    for name, each, values, unit in zip(
        picked.values(), read.samps_per_frame, read.e_p_signal, read.units, strict=True
    ):
        yield Channel(name, read.fs * each, _in_millivolts(values, unit or ""))


def _frames_on_disk(header: Any, folder: Path) -> int:
    """A WFDB header may leave out its length, or give 0. The first signal file's size then tells."""
    first = header.file_name[0]
    samples = sum(header.samps_per_frame[: header.file_name.count(first)])
    return optional("wfdb.io._signal", "signals")._infer_sig_len(
        first, header.fmt[0], samples, header.byte_offset[0], str(folder)
    )


def _rdrecord_of_length(
    length: int, header: Any, folder: Path, start: int, stop: int, channels: list[int]
) -> Any:
    """The steps of wfdb.rdrecord, which reads a stretch only if the header states the length."""
    layout = "file_name fmt n_sig byte_offset samps_per_frame skew init_value"
    header.e_d_signal = optional("wfdb.io._signal", "signals")._rd_segment(
        **{field: getattr(header, field) for field in layout.split()},
        dir_name=str(folder),
        pn_dir=None,
        sig_len=length,
        sampfrom=start,
        sampto=stop,
        channels=channels,
        ignore_skew=False,
    )
    header.sig_len = length
    header._arrange_fields(channels, start, smooth_frames=False)
    header.dac(expanded=True, inplace=True)
    return header


def _edf(path: Path, span: Span, wanted: list[str], _: float | None) -> Iterator[Channel]:
    edf = optional("edfio", "signals").read_edf(
        path, lazy_load_data=True, header_encoding="latin-1"
    )
    if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
        raise ValueError("it is discontinuous EDF+; save each stretch as a recording of its own")
    for n, name in _picked(edf.labels, wanted).items():
        signal = edf.signals[n]
        rate = signal.sampling_frequency
        start, stop = span.samples(round(edf.duration * rate), rate, len(edf.signals))
        if start < stop:
            values = signal.get_data_slice(start / rate, min(stop / rate, edf.duration))
            yield Channel(name, rate, _in_millivolts(values, signal.physical_dimension))


def _columns(array: np.ndarray, span: Span, names: list[str], rate: float) -> Iterator[Channel]:
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or (names and len(names) != array.shape[1]):
        raise ValueError(f"its shape is {array.shape}, and `channels` names {len(names)}")
    start, stop = span.samples(len(array), rate, array.shape[1])
    names = _distinct(names) or [str(n + 1) for n in range(array.shape[1])]
    for name, values in zip(names, np.array(array[start:stop], dtype=np.float64).T, strict=True):
        yield Channel(name, rate, values)


def _wav(path: Path, span: Span, names: list[str], _: float | None) -> Iterator[Channel]:
    """WAV has no physical unit, so full scale is 1."""
    if path.stat().st_size > 2 * MOST_SAMPLES:
        raise ValueError("it is over the limit of 4 GB")
    rate, samples = scipy.io.wavfile.read(path, mmap=_can_be_mapped(path))
    half = 2 ** (8 * samples.itemsize - 1) if samples.dtype.kind in "iu" else 1
    for channel in _columns(samples, span, names, rate):
        yield channel._replace(values=channel.values / half - (samples.dtype.kind == "u"))


def _can_be_mapped(path: Path) -> bool:
    """Samples of 24 bits cannot."""
    with path.open("rb") as file:
        _, _, layout = file.read(4096).partition(b"fmt ")
    return layout[18:19] != bytes([24])


def _numpy(path: Path, span: Span, names: list[str], rate: float | None) -> Iterator[Channel]:
    if not rate:
        raise ValueError("a NumPy file does not hold its sampling rate; give `rate`")
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    # Time runs along the longer axis.
    return _columns(array.T if array.shape[0] < array.shape[-1] else array, span, names, rate)


READERS: dict[str, Callable[[Path, Span, list[str], float | None], Iterator[Channel]]] = {
    ".hea": _wfdb,
    ".edf": _edf,
    ".wav": _wav,
    ".npy": _numpy,
}
