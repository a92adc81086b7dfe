"""Cheaper counting of references to arrays, for a compiler of kernels.

Numba counts a reference each time that an array is named, with atomic instructions. On a few
agents, that takes a third of a forecast's time. Two facts remove most of it:

- A caller keeps its arguments alive, so a kernel may borrow them and their views uncounted.
- No two threads share a count, since every call from Python starts a new one for each array.
"""

from functools import cached_property
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import codegen, compiler, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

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


class Door(_Library):
    """For the code that converts Python's objects. It is long, and gains little from optimising."""

    def _optimize_functions(self, module: Any) -> None:
        for function in module.functions:
            for attribute in () if function.is_declaration else ("noinline", "optnone"):
                function.add_function_attribute(attribute)


class _Borrowing(lowering.Lower):
    def lower_inst(self, statement: Any) -> None:
        name = statement.target.name if isinstance(statement, ir.Assign) else None
        name = statement.value if isinstance(statement, ir.Del) else name
        counting, _ = self.context.enable_nrt, self.context.nrt  # made now, while it may allocate
        self.context.enable_nrt = counting and name not in self.borrowed
        super().lower_inst(statement)
        self.context.enable_nrt = counting

    @cached_property
    def borrowed(self) -> set[str]:
        """The variables that only ever hold pieces of the arguments."""
        lines = [line for block in self.blocks.values() for line in block.find_insts(ir.Assign)]
        names = {line.target.name for line in lines if self._holds_memory(line.target)}
        while owners := {
            line.target.name
            for line in lines
            if line.target.name in names and not self._borrows(line.value, names)
        }:
            names -= owners
        return names

    def _borrows(self, value: Any, names: set[str]) -> bool:
        if not isinstance(value, ir.Expr):
            return isinstance(value, ir.Arg) or (isinstance(value, ir.Var) and value.name in names)
        used = [one.name for one in value.list_vars() if self._holds_memory(one)]
        if value.op == "build_tuple":
            return names.issuperset(used)
        if value.op not in ("getattr", "getitem", "static_getitem", "exhaust_iter"):
            return False
        if used != [value.value.name] or used[0] not in names:  # an array as index makes a copy
            return False
        whole = self.typeof(used[0])
        if isinstance(whole, types.Array):
            return value.op != "getattr" or value.attr in ("T", "reshape")
        return isinstance(whole, types.BaseTuple | types.StructRef)

    def _holds_memory(self, variable: Any) -> bool:
        model = self.context.data_model_manager[self.typeof(variable.name)]
        return bool(model.contains_nrt_meminfo())


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "tmnlite_lowering", _Borrowing


class Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        kind = _Inlined if self.state.flags.forceinline else _Library
        self.state.library = kind(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        (pipeline,), swap = super().define_pipelines(), {typed_passes.NativeLowering: _Lowering}
        pipeline.passes = [(swap.get(one, one), text) for one, text in pipeline.passes]
        pipeline.finalize()
        return [pipeline]
