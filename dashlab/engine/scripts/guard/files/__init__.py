"""A copy-on-write view of the file system, and the patches that make a script use it.

`tree` describes the folder of changes, and `view` walks a path through it as the kernel would. Child processes of the
same Python share the view. The tests make the same random calls on the view and on real files.

`doors` lists the functions of native libraries that take a path. To cover another library, add its rows there. One that
is not listed works if it is given a relative path to a file that is new, or that it only reads.

Renaming or removing copies nothing. A file of 16 MiB or more that is appended to or copied takes no room until it is
read back. A file that is changed in place is copied whole, except for a `numpy.memmap` of that size, whose changes stay
in the one array. Two hard links to one file no longer change together.

Caches that hold nothing made up are really written: Hugging Face's and `torch.hub`'s downloads, compiled code, and the
bytecode of installed libraries. The results of `Dataset.map` are not kept, since a model may have computed them.
"""
