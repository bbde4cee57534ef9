"""The package's lazy names behave like ordinary ones. A name resolves once, so each case is a subprocess."""

import inspect
import subprocess
import sys

import tinygrad_lite as tg

HEAVY_LIBRARIES = {"sympy", "llvmlite", "matplotlib", "pygraphviz", "IPython"}


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", f"import tinygrad_lite as tg\n{script}"], text=True)


def get_loaded_modules(script):
    return set(run_script(f"{script}\nimport sys; print(*sys.modules)").split())


def test_import_and_dir_load_only_the_engine():
    subpackages = {f"tinygrad_lite.{name}" for name in ("nn", "chain_rule", "compiler", "viz")}
    loaded = get_loaded_modules("assert set(tg.__all__) <= set(dir(tg))")
    assert not (HEAVY_LIBRARIES | subpackages) & loaded


def test_nn_loads_no_heavy_library():
    assert not HEAVY_LIBRARIES & get_loaded_modules("tg.nn.MLP(2, [2])")


def test_star_import_resolves_every_name():
    script = "from tinygrad_lite import *\nprint(*{type(x).__name__ for x in list(globals().values())})"
    type_names = run_script(script).split()
    assert "function" in type_names and "lazy_import" not in type_names


def test_help_documents_lazy_names():
    assert "plot_loss(history" in run_script("help(tg)")


def test_lazy_names_pickle():
    script = "import pickle\nprint(all(pickle.loads(pickle.dumps(x)) is x for x in (tg.draw, tg.TraceError)))"
    assert run_script(script) == "True\n"


def test_a_lazy_name_first_resolves_inside_a_compiled_function():
    script = "loss = tg.jit(lambda x: tg.nn.mse([x], [1.0]))\nprint(loss(3.0), loss(4.0))"
    assert run_script(script) == "4.0 9.0\n"


def test_annotations_of_public_functions_evaluate():
    functions = [function for _, function in inspect.getmembers(tg, inspect.isfunction)]
    assert tg.plot_loss in functions
    assert all(inspect.signature(function).parameters for function in functions)


def test_an_op_accepts_annotations_that_do_not_evaluate():
    def square(x: Undefined) -> tg.undefined:  # noqa: F821
        return x * x

    def differentiate_square(x: Undefined, out: Undefined[float]):  # noqa: F821
        return 2 * x

    op = tg.Op("square", square, differentiate_square)
    assert op(x=3.0) == 9.0
    assert tg.grad(op)(3.0) == 6.0
    assert tg.Op("magnitude", abs, differentiate_square)(x=-3.0) == 3.0
