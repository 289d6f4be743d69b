"""The wavelength that a file's name, title or header says that it was made for."""

import re

from labctl.errors import LabctlError

# Vendors supply their files in steps of 10 nm.
MATCH_WITHIN_NM = 5
MATCH_WITHIN_SHARE = 0.01
IN_NANOMETRES = (
    r"(?<![\d.])(\d{3,4}(?:[.,]\d+)?)[\s_-]?nm",
    # As in Meadowlark's slm1234_at532_WFC.bmp.
    r"(?<![a-z])at(\d{3,4})(?!\d)",
    # As in a title's cells "Wavelength (nm)" and "532".
    r"wavelength[\s_(\[]*nm[\s)\]:=]*(\d{3,4}(?:[.,]\d+)?)",
)
# Larger figures in micrometres are pixel sizes.
IN_MICROMETRES = r"(?<![\d.])([01][.,]\d+)[\s_-]?[uµμ]m"


def wavelengths_in(text: str) -> list[float]:
    """Returns the wavelengths that a text names, in nanometres."""
    found_nm = []
    for pattern in IN_NANOMETRES:
        for number in re.findall(pattern, text, re.IGNORECASE):
            found_nm.append(float(number.replace(",", ".")))
    for number in re.findall(IN_MICROMETRES, text, re.IGNORECASE):
        found_nm.append(1000 * float(number.replace(",", ".")))
    return found_nm


def same_wavelength(stated_nm: float, bench_nm: float) -> bool:
    """Returns whether a file made for one wavelength serves a bench of the other."""
    return abs(stated_nm - bench_nm) <= max(MATCH_WITHIN_NM, MATCH_WITHIN_SHARE * bench_nm)


def require_wavelength(subject: str, stated_nm: list[float], bench_nm: float) -> None:
    """Raises LabctlError if wavelengths are stated and none is the bench's. `subject` names the file."""
    if stated_nm and not any(same_wavelength(each, bench_nm) for each in stated_nm):
        listed = " and ".join(f"{each:g}" for each in sorted(set(stated_nm))[:8])
        raise LabctlError(f"{subject} is for {listed} nm, but the bench's wavelength is {bench_nm:g} nm.")
