import math

import edfio
import nibabel
import numpy as np
import pydicom
import pytest
import wfdb
from PIL import Image
from pydicom.dataset import Dataset
from scipy.io import wavfile

from crossward.sources.media import images
from crossward.sources.media.images import read_image
from crossward.sources.media.signals import Span, read_signal

WAVE = 0.5 * np.sin(np.arange(400) / 7)
PIXELS = np.arange(12, dtype=np.uint16).reshape(3, 4) * 300


@pytest.mark.parametrize("name", ["a103l", "03700181"])
def test_wfdb_samples_agree_with_the_reference_library(public_data, name):
    path = public_data("format_samples") / "wfdb" / f"{name}.hea"
    reference = wfdb.rdrecord(str(path.with_suffix("")), smooth_frames=False)
    channels = read_signal(path, Span())
    assert [c.name for c in channels] == [name.lower() for name in reference.sig_name]
    assert [c.rate for c in channels] == {"a103l": [250] * 3, "03700181": [500, 125, 125]}[name]
    for channel, part, expected in zip(
        channels, read_signal(path, Span(10, 20)), reference.e_p_signal, strict=True
    ):
        np.testing.assert_array_equal(channel.values, expected)
        np.testing.assert_array_equal(
            part.values, expected[int(10 * part.rate) : int(20 * part.rate)]
        )


@pytest.mark.parametrize("name", ["Subject00_2", "Subject01_2"])
def test_edf_samples_agree_with_the_reference_library(public_data, name):
    path = public_data("format_samples") / "edf" / f"{name}.edf"
    channels = read_signal(path, Span())
    assert len(channels) == 21
    for channel, signal in zip(channels, edfio.read_edf(path).signals, strict=True):
        in_millivolts = signal.data * {"uV": 1e-3, "mV": 1}[signal.physical_dimension]
        np.testing.assert_allclose(channel.values, in_millivolts)


@pytest.fixture(params=["hea", "edf", "wav", "npy"])
def signal_file(request, tmp_path):
    """The same two channels at 100 Hz, in mV or the file's own unit."""
    both, path = np.stack([WAVE, -WAVE], 1), tmp_path / f"x.{request.param}"
    if request.param == "hea":
        wfdb.wrsamp(
            "x",
            100,
            ["uV", "mV"],
            ["II", "V1"],
            both * [1000, 1],
            fmt=["16"] * 2,
            write_dir=tmp_path,
        )
    elif request.param == "edf":
        signals = [
            edfio.EdfSignal(v / 1000, 100, label=n, physical_dimension="V")
            for n, v in zip(("II", "V1"), both.T, strict=True)
        ]
        edfio.Edf(signals).write(path)
    elif request.param == "wav":
        wavfile.write(path, 100, (both * 2**15).astype(np.int16))
    else:
        np.save(path, both.T)
    return path


@pytest.mark.parametrize(
    ("span", "samples"),
    [(Span(), slice(None)), (Span(0, 2.505), slice(250)), (Span(1, math.inf, 2), slice(200, None))],
)
def test_every_format_gives_the_same_stretch_in_physical_units(signal_file, span, samples):
    first, second = read_signal(signal_file, span, ["II", "v1"], 100)
    assert (first.name, second.name, first.rate) == ("ii", "v1", 100)
    assert first.values == pytest.approx(WAVE[samples], abs=1e-4)
    assert second.values == pytest.approx(-WAVE[samples], abs=1e-4)


def test_a_stretch_outside_the_signal_is_empty(signal_file):
    assert (
        read_signal(signal_file, Span(5, 9), None, 100)
        == read_signal(signal_file, Span(0, 0), None, 100)
        == []
    )


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}, {}]), allow_pickle=True)
    with pytest.raises(ValueError, match="Python objects"):
        read_signal(tmp_path / "x.npy", Span(), None, 100)


def test_a_signal_past_the_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "x.hea").write_text("x 1 500 9000000000\nx.dat 16 200 16 0 0 0 0 II\n")
    with pytest.raises(ValueError, match="the limit is"):
        read_signal(tmp_path / "x.hea", Span())


def write_dicom(path, pixels, photometric="MONOCHROME2", **tags):
    image = Dataset()
    image.SOPClassUID, image.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    image.set_pixel_data(pixels, photometric, 12)
    for name, value in tags.items():
        setattr(image, name, value)
    image.save_as(path, enforce_file_format=True)
    return path


def test_dicom_is_rescaled_and_monochrome1_is_turned_round(tmp_path):
    scaled = write_dicom(tmp_path / "ct.dcm", PIXELS, RescaleSlope=2, RescaleIntercept=-1024)
    assert (read_image(scaled, 8)[0, 0] == 2.0 * PIXELS - 1024).all()
    assert (
        read_image(write_dicom(tmp_path / "IM1", 4095 - PIXELS, "MONOCHROME1"), 8)[0, 0] == PIXELS
    ).all()


def test_a_volume_gives_the_same_slices_from_dicom_and_nifti(tmp_path):
    volume = np.stack([PIXELS + n for n in range(6)])
    (tmp_path / "series").mkdir()
    for name, n in zip("fedcba", range(6), strict=True):
        where = {
            "ImagePositionPatient": [0, 0, 2 * n],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        }
        write_dicom(tmp_path / "series" / name, volume[n], **where)
    nibabel.save(nibabel.Nifti1Image(volume.T[::-1, ::-1], np.eye(4)), tmp_path / "ras.nii.gz")
    for name in ("series", "ras.nii.gz", write_dicom(tmp_path / "frames.dcm", volume).name):
        assert (read_image(tmp_path / name, 3)[:, 0] == volume[1::2]).all(), name


def test_pictures_keep_their_depth_and_stand_upright(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "deep.png")
    assert (read_image(tmp_path / "deep.png", 1)[0, 0] == PIXELS).all()
    turned = Image.Exif()
    turned[274] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "photo.JPG", exif=turned)
    assert read_image(tmp_path / "photo.JPG", 1).shape == (1, 3, 4, 2)


def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 11)
    Image.fromarray(PIXELS).save(tmp_path / "x.png")
    nibabel.save(nibabel.Nifti1Image(PIXELS[..., None], np.eye(4)), tmp_path / "x.nii")
    for path in (tmp_path / "x.png", tmp_path / "x.nii", write_dicom(tmp_path / "x.dcm", PIXELS)):
        with pytest.raises(ValueError, match="the limit is"):
            read_image(path, 1)
