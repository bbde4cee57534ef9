"""Emit LLVM IR from a lowered program, and compile it to machine code.

kernel.py is the entry point. loop_nest.py walks the program and calls the emitters of the other modules.
"""
