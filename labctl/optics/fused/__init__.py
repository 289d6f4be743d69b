"""Propagation on the processor's vector units, for NumPy arrays in single precision. It needs no torch.

A light path is a list of steps (`steps.py`). Each step either acts on every line of the field along one axis,
as a convolution does, or multiplies the field by a screen. `FusedPath` (`path.py`) runs such a list, forwards
or as its adjoint.

**The layout.** A vector register holds `LANES` numbers: 16 with AVX-512, 8 with AVX2, and 4 otherwise. A
plane is cut into *strips* of that many neighbouring lines, and each line has one lane. A strip is stored
sample by sample, each as a vector of real parts and then a vector of imaginary parts::

    strip 0:  sample 0: [re of lines 0..15] [im of lines 0..15]   sample 1: [re ...] [im ...]   ...
    strip 1:  sample 0: [re of lines 16..31] [im of lines 16..31]   ...

Code written for one line therefore computes a whole strip, and lanes never meet. Since the lanes are lines of
one field, a batch of any size fills them. The last strip's spare lanes hold values that are never read back.

**Sweeps.** A strip is small enough for the processor's nearest cache, so all the steps along one axis are
applied to it before the next strip is touched. That is one *sweep*. It ends by *turning* the strip, which
stores it as part of the strips of the other axis. The two axes of a hop may go in either order, so one sweep
finishes a hop, applies the mask and starts the next hop: each hop costs one pass over memory.

**One compilation.** `program.py` translates the steps into a table of simple instructions, and one compiled
function (`interpreter.py`) carries out any such table. A new geometry is only a new table.
`compilation.py` keeps the machine code in the user's cache folder.

`forms.py` uses the same vectors for the detectors' quadratic forms.

To compute as on a processor without AVX-512, set `NUMBA_CPU_NAME=haswell` and `NUMBA_CPU_FEATURES=+avx2,+fma`
in the environment before Python starts.
"""
