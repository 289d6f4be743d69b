"""The public datasets: their files, sizes, checksums and addresses."""

from dataclasses import dataclass
from string import ascii_lowercase, ascii_uppercase, digits


@dataclass(frozen=True)
class PublishedDataset:
    """A public dataset, published as four IDX files.

    Attributes:
        folder: The folder in which its files are kept.
        class_names: The name of each class, in the order of the labels.
        train_count: The number of training images in the published file.
        test_count: The number of test images in the published file.
        url: The address of a folder of the four files, or of a zip archive of them.
        md5s: The MD5 of each of `files`, or that of the archive.
        test_labels_crc: The CRC-32 of the test labels. It tells apart releases that share file names and
            sizes, even after repacking has changed their MD5s.
        stems: How the names of the training files and of the test files begin.
        first_label: The number that the files give to the first class.
        transposed: Whether the files hold each image with its rows and columns exchanged.
    """

    folder: str
    class_names: tuple[str, ...]
    train_count: int
    test_count: int
    url: str
    md5s: tuple[str, ...]
    test_labels_crc: int | None = None
    stems: tuple[str, str] = ("train", "t10k")
    first_label: int = 0
    transposed: bool = False

    @property
    def files(self) -> list[str]:
        """The names of the training images, training labels, test images and test labels, in that order."""
        names = []
        for stem in self.stems:
            names += [f"{stem}-images-idx3-ubyte.gz", f"{stem}-labels-idx1-ubyte.gz"]
        return names


def _emnist(
    split: str, classes: str, train_count: int, test_count: int, first_label: int = 0
) -> PublishedDataset:
    return PublishedDataset(
        folder="emnist",
        class_names=tuple(classes),
        train_count=train_count,
        test_count=test_count,
        url="https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip",
        md5s=("58c8d27c78d21e728a6bc7b3cc06412e",),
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
    "mnist": PublishedDataset(
        folder="mnist",
        class_names=tuple(digits),
        train_count=60_000,
        test_count=10_000,
        url="https://ossci-datasets.s3.amazonaws.com/mnist/",
        md5s=(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        test_labels_crc=0xEE8604D9,
    ),
    "fashion-mnist": PublishedDataset(
        folder="fashion-mnist",
        class_names=_GARMENTS,
        train_count=60_000,
        test_count=10_000,
        url="http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        md5s=(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        test_labels_crc=0x242BC73F,
    ),
    "kmnist": PublishedDataset(
        folder="kmnist",
        class_names=("o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"),
        train_count=60_000,
        test_count=10_000,
        url="http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        md5s=(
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
