"""Machine code that the process cannot run is never loaded, since LLVM would end the process."""

import pytest
from llvmlite import binding as llvm
from llvmlite import ir

from fastmetrics._jit import machine
from tests.helpers import linux_only

# As Numba does where it finds Intel's SVML. No call reaches these, since the loss gets few rows.
WITH_SVML = """
import math
if sys.argv[1:]:
    import numba
    from llvmlite import binding
    binding.set_option("SVML", "-vector-library=SVML")
    for width in (2, 4, 8):
        for name in (f"__svml_exp{width}", f"__svml_exp{width}_ha"):
            binding.add_symbol(name, 1)
print(fm.metric(lambda y, p: math.exp(y - p))([1.0], [1.0]))
"""


@linux_only
@pytest.mark.skipif(machine.FAMILY != "x86_64", reason="SVML is Intel's")
@pytest.mark.slow
def test_a_loss_that_was_cached_where_a_library_was_loaded(run, install):
    def calls_svml():
        files = install["NUMBA_CACHE_DIR"].rglob("k*")
        return any(b"__svml_exp" in each.read_bytes() for each in files if each.is_file())

    assert run(WITH_SVML, "svml", **install) == ["1.0"]
    if not calls_svml():
        pytest.skip("only the llvmlite of `nox -s oldest` calls SVML")
    assert run(WITH_SVML, **install) == ["1.0"]
    assert not calls_svml()


@pytest.mark.parametrize("system", ["unknown-linux-gnu", "apple-darwin", "pc-windows-msvc-elf"])
def test_the_undefined_symbols_of_each_format(system):
    source, integer = ir.Module(), ir.IntType(64)
    data = ir.GlobalVariable(source, integer, "absent_data")
    absent = ir.Function(source, ir.FunctionType(ir.VoidType(), [integer]), "absent_function")
    present = ir.Function(source, ir.FunctionType(ir.VoidType(), []), "present")
    builder = ir.IRBuilder(present.append_basic_block())
    builder.call(absent, [builder.load(data)])
    builder.ret_void()
    module = llvm.parse_assembly(str(source))
    module.triple = f"{machine.FAMILY}-{system}"
    code = llvm.Target.from_triple(module.triple).create_target_machine().emit_object(module)
    assert sorted(machine.undefined_symbols(code)) == ["absent_data", "absent_function"]


@linux_only
def test_a_process_that_may_not_run_new_code(run):
    code = """
    import ctypes
    SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
    if ctypes.CDLL(None).prctl(SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
        sys.exit(print("unsupported"))
    try:
        small()
    except OSError as error:
        print("executable memory" in str(error))
    """
    if (printed := run(code)) == ["unsupported"]:
        pytest.skip("this kernel cannot deny executable memory")
    assert printed == ["True"]
