"""Compiles a function into machine code that needs neither numba nor Python to run."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm

from labctl.optics.fused import processor


def object_code(function: Callable[..., None], arrays: Sequence[np.dtype[Any]], integers: int) -> bytes:
    """Returns an object file that has `function` as a C function. `CompiledFunction` explains the rest.

    Raises:
        RuntimeError: The function needs numba's or Python's help to run.
    """
    pointer_to: Any = numba.types.CPointer
    pointers = [pointer_to(numba.from_dtype(each)) for each in arrays]
    signature = numba.void(*pointers, *[numba.int64] * integers)
    # Without a check for division by zero, nothing in plain loops can raise an error.
    compile_function: Any = numba.cfunc
    compiled = compile_function(signature, error_model="numpy")(function)

    module = llvm.parse_assembly(compiled.inspect_llvm())
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and not each.name.startswith("llvm."):
            each.linkage = "internal"
    entry = module.get_function(compiled.native_name)
    entry.linkage = "external"
    entry.name = function.__name__

    machine = processor.target_machine()
    passes = llvm.create_new_module_pass_manager()
    # These find that no error is ever returned, and drop the code that would report one.
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    for each in (*module.functions, *module.global_variables):
        # LLVM would end the process on loading code that needs a symbol which it cannot find.
        if each.is_declaration and not each.name.startswith("llvm."):
            raise RuntimeError(f"{function.__name__} cannot run by itself, since it needs {each.name}.")
    code: bytes = machine.emit_object(module)
    return code
