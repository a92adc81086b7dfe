"""Cheaper counting of references to arrays, for a compiler of kernels.

Numba counts with atomic instructions, in case two threads share a count. Ours never do: every call
from Python starts a new count for each of its arrays. On a few agents, those instructions would
take a quarter of a forecast's time.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler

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
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()  # first, since it drops needless counts by their names
        module = self._final_module
        for name, change in (("NRT_incref", 1), ("NRT_decref", -1)):
            if any(function.name == name for function in module.functions):
                module.get_function(name).name = f"tmnlite_{name}"
                plain = binding.parse_assembly(PLAIN.format(name=name, change=change))
                plain.triple, plain.data_layout = module.triple, module.data_layout
                module.link_in(plain)  # takes the place of Numba's
                module.get_function(f"tmnlite_{name}").linkage = "internal"


class Compiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, _: None, *others: Any) -> None:
        library = _Library(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *others)
