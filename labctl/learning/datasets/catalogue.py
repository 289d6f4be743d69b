"""The public datasets: their files, sizes, checksums and addresses."""

from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase, digits


@dataclass(frozen=True)
class Release:
    """Four IDX files. Every tuple runs: training images, training labels, test images, test labels."""

    folder: str
    class_names: tuple[str, ...]
    train_count: int
    test_count: int
    # A folder of the four files, with an MD5 for each; or a zip archive of them, with one.
    url: str
    md5s: tuple[str, ...]
    # CRC-32 of the test labels. Several releases share file names and sizes, and repacking changes an MD5.
    test_labels_crc: int | None = None
    stems: tuple[str, str] = ("train", "t10k")
    first_label: int = 0
    transposed: bool = False

    @property
    def files(self) -> list[str]:
        return [f"{stem}-{kind}-ubyte.gz" for stem in self.stems for kind in ("images-idx3", "labels-idx1")]


def _emnist(split: str, classes: str, train_count: int, test_count: int, first_label: int = 0) -> Release:
    return Release(
        "emnist",
        tuple(classes),
        train_count,
        test_count,
        "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip",
        ("58c8d27c78d21e728a6bc7b3cc06412e",),
        stems=(f"emnist-{split}-train", f"emnist-{split}-test"),
        first_label=first_label,
        transposed=True,
    )


_MERGED_CASES = digits + ascii_uppercase + "abdefghnqrt"
_GARMENTS = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)

RELEASES = {
    "mnist": Release(
        "mnist",
        tuple(digits),
        60_000,
        10_000,
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        test_labels_crc=0xEE8604D9,
    ),
    "fashion-mnist": Release(
        "fashion-mnist",
        _GARMENTS,
        60_000,
        10_000,
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        test_labels_crc=0x242BC73F,
    ),
    "kmnist": Release(
        "kmnist",
        ("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
        60_000,
        10_000,
        "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        (
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
        ),
        test_labels_crc=0xE0AD1BDD,
    ),
    "emnist-balanced": _emnist("balanced", _MERGED_CASES, 112_800, 18_800),
    "emnist-byclass": _emnist("byclass", digits + ascii_uppercase + ascii_lowercase, 697_932, 116_323),
    "emnist-bymerge": _emnist("bymerge", _MERGED_CASES, 697_932, 116_323),
    "emnist-digits": _emnist("digits", digits, 240_000, 40_000),
    "emnist-letters": _emnist("letters", ascii_uppercase, 124_800, 20_800, first_label=1),
    "emnist-mnist": _emnist("mnist", digits, 60_000, 10_000),
}

# Datasets that are some classes of a release.
SELECTIONS = {"emnist-a-j": ("emnist-balanced", tuple("ABCDEFGHIJ"))}
