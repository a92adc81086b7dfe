"""The one place that configures Numba.

    @scalar     a small function that is compiled into each kernel that calls it
    @kernel     a function, or a method of a named tuple, that Python and other kernels call
    @step       a kernel made of parts, which runs as Python when a part is not compiled

With NUMBA_DISABLE_JIT=1 all stay plain Python, for stepping through in a debugger.

Left alone, Numba copies a callee into each caller and optimises it again, so a network would take
minutes to compile. Here each kernel is compiled once, and its callers jump to that machine code.
"""

import copy
import gc
import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import caching, cgutils, codegen, compiler, environment, event, registry
from numba.core.typing import templates
from numba.experimental import structref
from numba.extending import lower_builtin, overload, register_jitable, type_callable
from numba.np.arrayobj import populate_array
from platformdirs import user_cache_dir

from tmnlite.arrays import Array
from tmnlite.errors import log

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[1]

# Numba counts a reference each time that an array is named, with atomic instructions, which take a
# third of a small forecast's time. No two threads share a count, since each call from Python
# starts a new one for each array. So plain additions take their place.

PLAIN = """
define void @tmnlite_{name}(i8* %owner) {{
    %none = icmp eq i8* %owner, null
    br i1 %none, label %done, label %change
change:
    %count = bitcast i8* %owner to i64*
    %old = load i64, i64* %count
    %new = add i64 %old, {change}
    store i64 %new, i64* %count
    %last = icmp eq i64 %new, 0
    br i1 %last, label %free, label %done
free:
    call void @NRT_MemInfo_call_dtor(i8* %owner)
    br label %done
done:
    ret void
}}
declare void @NRT_MemInfo_call_dtor(i8*)
"""


class _Library(codegen.JITCodeLibrary):
    """Numba optimises each function alone, and then twice with its helpers. Once is enough."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        module, (passes, builder) = self._final_module, self._codegen._module_pass_manager()
        passes.run(module, builder)  # first, since it drops needless counts by their names
        for name, change in (("NRT_incref", 1), ("NRT_decref", -1)):
            if any(function.name == name for function in module.functions):
                module.get_function(name).name = f"tmnlite_{name}"
                plain = binding.parse_assembly(PLAIN.format(name=name, change=change))
                plain.triple, plain.data_layout = module.triple, module.data_layout
                module.link_in(plain)  # takes the place of Numba's
                module.get_function(f"tmnlite_{name}").linkage = "internal"


class _Inlined(_Library):
    """For a helper that is only ever copied into kernels, and so needs no machine code."""

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=1)
        passes.run(self._final_module, builder)
        self._shared_module = self._final_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                self._shared_module.get_function(function.name).linkage = "linkonce_odr"
                function.linkage = "available_externally"


class _Door(_Library):
    """For the code that converts Python's objects. It is long, and gains little from optimising."""

    def _optimize_functions(self, module: Any) -> None:
        for function in module.functions:
            for attribute in () if function.is_declaration else ("noinline", "optnone"):
                function.add_function_attribute(attribute)


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        kind = _Inlined if self.state.flags.forceinline else _Library
        self.state.library = kind(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


# The decorators

OPTIONS: dict[str, Any] = {
    "nogil": True,  # Python threads can run kernels side by side
    "error_model": "numpy",  # without it, a loop that divides is not vectorised
    "fastmath": {"nsz", "arcp", "contract", "afn", "reassoc"},  # but NaN stays NaN
    "no_cfunc_wrapper": True,  # one thing less to compile
    "pipeline_class": _Compiler,
}
INLINED = {"jit_options": {**OPTIONS, "forceinline": True}, "strict": False}  # for an overload


def scalar(function: Function) -> Function:
    """Compile `function` into each kernel that calls it. From Python, it stays Python."""
    return cast(Function, register_jitable(forceinline=True, **OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile `function` at its first call, and keep the machine code for later runs."""
    return function if numba.config.DISABLE_JIT else cast(Function, Kernel(function))


def step(function: Function) -> Function:
    """A kernel, unless it is handed a part that is written in Python: then it is Python too.

    A part is anything with a `forward`. It may be an argument, or a field of one. Ours are named
    tuples whose methods are kernels.
    """
    return function if numba.config.DISABLE_JIT else cast(Function, Step(function))


# Calls between kernels


class _Compiled(registry.CPUDispatcher):
    """What `numba.njit` makes, with a cache that is never stale."""

    def __init__(self, function: Any, **options: Any) -> None:
        # Numba would take those that are left unsaid from whichever kernel calls this one first.
        chosen = {"nopython": True, "forceinline": False, "_nrt": True, **OPTIONS, **options}
        super().__init__(function, {}, chosen, chosen.pop("pipeline_class"))
        if Path(function.__code__.co_filename).is_file() and (folder := _cache_folder()):
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
            try:
                self._cache = _Cache(function, repr(options))
            finally:
                numba.config.CACHE_DIR = usual


class Kernel(_Compiled):
    """Python's door to a kernel. It holds only the code that converts Python's objects."""

    named: dict[str, "Kernel"] = {}  # noqa: RUF012 (all of them, for code that comes from the cache)

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.template = type(self.name, (_Call,), {"key": self})
        self._compiler.compile = self._convert_and_call
        lower_builtin(self, types.VarArg(types.Any))(self.call)
        Kernel.named[self.name] = self

    def __reduce__(self) -> str:
        """It is pickled by name, as a function is."""
        return str(self.py_func.__qualname__)

    @property
    def _numba_type_(self) -> Any:
        return types.Function(self.template)

    @cached_property
    def _body(self) -> _Compiled:
        return _Compiled(self.py_func, no_cpython_wrapper=True)

    def compiled(self, arguments: tuple[Any, ...]) -> Any:
        """Numba's record of the kernel's own machine code, for arguments of these types."""
        self._body.compile(arguments)
        return self._body.overloads[arguments]

    def call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """Write a call to this kernel into another."""
        signature = signature.as_function()
        callee = self._linked(signature.args, context.active_code_library)
        return context.call_internal(builder, callee, signature, values)

    def _convert_and_call(self, arguments: tuple[Any, ...], _: None) -> Any:
        context = self.targetctx.subtarget(enable_nrt=True)
        library = _Door(context.codegen(), self.name)
        library.enable_object_caching()
        callee = self._linked(tuple(arguments), library)
        constants = environment.Environment.from_fndesc(callee)
        with context.push_code_library(library):
            context.create_cpython_wrapper(library, callee, constants, None, release_gil=True)
        return self.compiled(tuple(arguments))._replace(
            entry_point=context.get_executable(library, callee, constants),
            library=library,
            fndesc=callee,
            environment=constants,
            metadata=None,
            reload_init=list(library._reload_init),
        )

    def _linked(self, arguments: tuple[Any, ...], caller: Any) -> Any:
        """Describe the machine code, under a new name by which the library `caller` finds it."""
        callee, name = copy.copy(self.compiled(arguments).fndesc), f"7tmnlite33k{uuid.uuid4().hex}E"
        callee.mangled_name, callee.env_name = f"_ZN{name}", f"_ZN08NumbaEnv{name}"
        link = partial(_link, self.name, arguments, callee.mangled_name)
        link()
        caller._reload_init.add(link)  # is run before the caller is read from the cache
        return callee


class Step(Kernel):
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        for argument in (*arguments, *named.values()):
            for value in (argument, *argument) if isinstance(argument, tuple) else (argument,):
                if _needs_python(value.__class__):
                    return self.py_func(*arguments, **named)
        return super().__call__(*arguments, **named)


@cache
def _needs_python(kind: Any) -> bool:
    ours = kind.__module__.startswith("tmnlite.") and isinstance(vars(kind).get("forward"), Kernel)
    return hasattr(kind, "forward") and not ours


def _link(name: str, arguments: tuple[Any, ...], symbol: str) -> None:
    callee = Kernel.named[name].compiled(arguments)
    binding.add_symbol(symbol, callee.library.get_pointer_to_function(callee.fndesc.mangled_name))


class _Call(templates.AbstractTemplate):
    """Tells Numba what a call returns. `key` is the kernel, and `this` its tuple if a method."""

    this = None

    def generic(self, arguments: Any, named: Any) -> Any:
        owner, python = (() if self.this is None else (self.this,)), self.key._compiler.pysig
        python = python.replace(parameters=list(python.parameters.values())[len(owner) :])
        given, default = (lambda _, __, t: types.unliteral(t)), (lambda _, __, v: numba.typeof(v))
        arguments = templates.fold_arguments(python, arguments, named, given, default, None)
        result = self.key.compiled((*owner, *arguments)).signature.return_type
        return templates.Signature(result, arguments, self.this, python)


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        method = getattr(owner.instance_class, name, None)
        return types.BoundFunction(method.template, owner) if isinstance(method, Kernel) else None


# The cache


class _Cache(caching.FunctionCache):
    """Files code under its options too, and under the names of its types, which need no import."""

    def __init__(self, function: Any, options: str) -> None:
        super().__init__(function)
        self.options = options

    def _index_key(self, arguments: Any, machine: Any) -> Any:
        return super()._index_key((str(arguments), self.options), machine)


@cache
def _cache_folder() -> str | None:
    """Where compiled code is kept, or None if it cannot be.

    Numba notices an edit to a kernel's own file only, so the name is a digest of the whole package.
    """
    checks = repr(numba.config.BOUNDSCHECK).encode()  # which change the code too
    sources = [file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))]
    digest = hashlib.sha256(b"".join([checks, *sources])).hexdigest()[:16]
    try:
        folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("tmnlite"), digest)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


class _WhileCompiling(event.Listener):
    """Says, once, why the first run is slow, and pauses the collector, which took a fifth of it."""

    said, depth, collecting = False, 0, True

    def on_start(self, event: Any) -> None:
        module = str(event.data["dispatcher"].py_func.__module__)
        if not self.said and module.startswith("tmnlite."):
            self.said = True
            log.info(
                "compiling for this processor, which takes some seconds; later runs reuse the code"
            )
        if not self.depth:
            self.collecting = gc.isenabled()
            gc.disable()
        self.depth += 1

    def on_end(self, event: Any) -> None:
        self.depth -= 1
        if not self.depth and self.collecting:
            gc.enable()


event.register("numba:compile", _WhileCompiling())


# `sealed(x).value` is x. A kernel hands it to Python, and takes it back, as a single pointer.
#
# A list of caches would otherwise be converted array by array, which takes longer than to make it.


def sealed(value: Any) -> Any:
    return SimpleNamespace(value=value)


class Sealed(structref.StructRefProxy):
    """What Python holds of one that a kernel made."""

    @property
    def value(self) -> Any:
        return _opened(self)


@kernel
def _opened(box: Sealed) -> Any:
    return box.value


@structref.register
class _SealedType(types.StructRef):
    pass


structref.define_boxing(_SealedType, Sealed)


@overload(sealed, **INLINED)
def _compiled_sealed(value: Any) -> Any:
    kind = _SealedType([("value", value)])

    def seal(value: Any) -> Any:
        box = structref.new(kind)
        box.value = value
        return box

    return seal


# New arrays for kernels: `empty(shape, like)` and `zeros(shape, like)`, in the dtype of `like`.
#
# They compile several times sooner than NumPy's, and start on a line of the processor's cache, so
# that no load of a register straddles two.

LINE = 64  # bytes


def empty(shape: int | tuple[int, ...], like: Array) -> Array:
    return np.empty(shape, like.dtype)


def zeros(shape: int | tuple[int, ...], like: Array) -> Array:
    return np.zeros(shape, like.dtype)


def _signature(shape: Any, like: Any) -> Any:
    sizes = types.UniTuple(types.intp, len(shape)) if isinstance(shape, types.BaseTuple) else None
    return types.Array(like.dtype, len(shape) if sizes else 1, "C")(sizes or types.intp, like)


def _allocate(cleared: bool, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, several = signature.return_type, signature.args[0] != types.intp
    shape = cgutils.unpack_tuple(builder, arguments[0]) if several else arguments[:1]
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    size, array = strides.pop(0), context.make_array(kind)(context, builder)
    memory = context.nrt.meminfo_alloc_aligned(builder, size, LINE)
    data = context.nrt.meminfo_data(builder, memory)
    if cleared:
        cgutils.memset(builder, data, size, 0)
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], memory)
    return array._getvalue()


for _function in (empty, zeros):
    type_callable(_function)(lambda _: _signature)
    lower_builtin(_function, types.Any, types.Array)(partial(_allocate, _function is zeros))
