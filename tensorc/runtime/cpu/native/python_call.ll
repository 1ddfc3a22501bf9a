; The inline cache runs a kernel straight from Python, if its arguments are like an earlier call's.
; It uses Python's symbols, so it is a module of its own that no exported library contains.

; All from Python's stable ABI.
@_Py_NoneStruct = external global i8
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; NumPy's array: references, type, data, rank, shape, strides, base, dtype, flags.
%array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }

; As inline_cache.py packs them. A call's arguments are followed by the words of its sizes.
; A float has only a type. Its value lies where an array's data pointer does, and is read as that.
; An argument is: type, dtype, flags, the bytes that it spans, rank, shape, strides.
%argument = type { ptr, ptr, i64, i64, i64, [8 x i64], [8 x i64] }
%call = type { ptr, i64, i64, [0 x %argument] }  ; kernel, arguments, sizes

; A METH_O function whose `self` is a tuple of cached calls. Returns the one that it ran, or None.
define ptr @tensorc_run_known(ptr %calls, ptr %args) nounwind {
entry:
  %count = call i64 @PyTuple_Size(ptr %calls)
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %next ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %select, label %exit
select:
  %known = call ptr @PyTuple_GetItem(ptr %calls, i64 %i)
  %packed = call ptr @PyTuple_GetItem(ptr %known, i64 0)
  %call = call ptr @PyBytes_AsString(ptr %packed)
  %selection = call ptr @PyTuple_GetItem(ptr %known, i64 2)
  %arrays = call ptr @kernel_arguments(ptr %call, ptr %selection, ptr %args)
  %unlike = icmp eq ptr %arrays, null
  br i1 %unlike, label %next, label %run
next:
  %i.next = add i64 %i, 1
  br label %loop
run:
  %done = call i1 @run(ptr %call, ptr %arrays)
  call void @Py_DecRef(ptr %arrays)
  %ran = select i1 %done, ptr %known, ptr @_Py_NoneStruct
  br label %exit
exit:
  %result = phi ptr [ %ran, %run ], [ @_Py_NoneStruct, %loop ]
  call void @Py_IncRef(ptr %result)
  ret ptr %result
}

; Returns a new reference to the tuple of the kernel's arguments, or null if they don't match.
; It keeps a constant's arrays alive during the call, even if another thread drops them.
define internal ptr @kernel_arguments(ptr %call, ptr %selection, ptr %args) nounwind {
entry:
  %plain = icmp eq ptr %selection, @_Py_NoneStruct
  br i1 %plain, label %as_given, label %counting
as_given:
  %alike = call i1 @all_match(ptr %call, ptr %args)
  br i1 %alike, label %keep, label %no
keep:
  call void @Py_IncRef(ptr %args)
  ret ptr %args
counting:
  ; A selection is: the type of a constant, the name of its table, a count, and the selectors.
  %wanted.object = call ptr @PyTuple_GetItem(ptr %selection, i64 2)
  %wanted = call i64 @PyLong_AsLongLong(ptr %wanted.object)
  %given = call i64 @PyTuple_Size(ptr %args)
  %same_count = icmp eq i64 %given, %wanted
  br i1 %same_count, label %allocate, label %no
allocate:
  %selectors = call ptr @PyTuple_GetItem(ptr %selection, i64 3)
  %count = call i64 @PyTuple_Size(ptr %selectors)
  %arrays = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %arrays, null
  br i1 %failed, label %out_of_memory, label %loop
out_of_memory:
  call void @PyErr_Clear()
  br label %no
loop:
  %i = phi i64 [ 0, %allocate ], [ %i.next, %store ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %find, label %yes
find:
  %selector = call ptr @PyTuple_GetItem(ptr %selectors, i64 %i)
  %object = call ptr @selected(ptr %selection, ptr %selector, ptr %args)
  %absent = icmp eq ptr %object, null
  br i1 %absent, label %discard, label %compare
compare:
  %argument = getelementptr %call, ptr %call, i64 0, i32 3, i64 %i
  %fits = call i1 @matches(ptr %argument, ptr %object)
  br i1 %fits, label %store, label %discard
store:
  call void @Py_IncRef(ptr %object)
  call i32 @PyTuple_SetItem(ptr %arrays, i64 %i, ptr %object)
  %i.next = add i64 %i, 1
  br label %loop
yes:
  ret ptr %arrays
discard:
  call void @Py_DecRef(ptr %arrays)
  br label %no
no:
  ret ptr null
}

; Returns a borrowed reference to what a selector names (see inline_cache.py), or null.
define internal ptr @selected(ptr %selection, ptr %selector, ptr %args) nounwind {
entry:
  %key = call ptr @PyTuple_GetItem(ptr %selector, i64 0)
  %source = call ptr @argument_at(ptr %selector, i64 1, ptr %args)
  %plain = icmp eq ptr %key, @_Py_NoneStruct
  br i1 %plain, label %itself, label %constant
itself:
  ret ptr %source
constant:
  %count = call i64 @PyTuple_Size(ptr %selector)
  %first = call ptr @look_up(ptr %selection, ptr %source, ptr %key)
  br label %loop
loop:
  %i = phi i64 [ 2, %constant ], [ %i.next, %descend ]
  %found = phi ptr [ %first, %constant ], [ %inner, %descend ]
  %present = icmp ne ptr %found, null
  %more = icmp slt i64 %i, %count
  %again = and i1 %present, %more
  br i1 %again, label %other, label %exit
other:
  %other.constant = call ptr @argument_at(ptr %selector, i64 %i, ptr %args)
  %token = call ptr @look_up(ptr %selection, ptr %other.constant, ptr @_Py_NoneStruct)
  %has_token = icmp ne ptr %token, null
  br i1 %has_token, label %descend, label %exit
descend:
  %inner = call ptr @PyDict_GetItem(ptr %found, ptr %token)
  %i.next = add i64 %i, 1
  br label %loop
exit:
  %result = phi ptr [ %found, %loop ], [ null, %other ]
  ret ptr %result
}

define internal ptr @argument_at(ptr %selector, i64 %i, ptr %args) nounwind {
  %number = call ptr @PyTuple_GetItem(ptr %selector, i64 %i)
  %position = call i64 @PyLong_AsLongLong(ptr %number)
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %position)
  ret ptr %object
}

; Returns a borrowed reference from a constant's table. Null if it has none, or is no constant.
define internal ptr @look_up(ptr %selection, ptr %object, ptr %key) nounwind {
entry:
  %wanted_type = call ptr @PyTuple_GetItem(ptr %selection, i64 0)
  %type.at = getelementptr %array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_constant = icmp eq ptr %type, %wanted_type
  br i1 %is_constant, label %constant, label %no
constant:
  %name = call ptr @PyTuple_GetItem(ptr %selection, i64 1)
  %table = call ptr @PyObject_GetAttr(ptr %object, ptr %name)
  %failed = icmp eq ptr %table, null
  br i1 %failed, label %clear, label %get
get:
  %found = call ptr @PyDict_GetItem(ptr %table, ptr %key)
  call void @Py_DecRef(ptr %table)
  ret ptr %found
clear:
  call void @PyErr_Clear()
  br label %no
no:
  ret ptr null
}

define internal i1 @all_match(ptr %call, ptr %args) nounwind {
entry:
  %count.at = getelementptr %call, ptr %call, i64 0, i32 1
  %count = load i64, ptr %count.at
  %given = call i64 @PyTuple_Size(ptr %args)
  %same_count = icmp eq i64 %given, %count
  br i1 %same_count, label %loop, label %no
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %compare ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %compare, label %yes
compare:
  %argument = getelementptr %call, ptr %call, i64 0, i32 3, i64 %i
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %i)
  %alike = call i1 @matches(ptr %argument, ptr %object)
  %i.next = add i64 %i, 1
  br i1 %alike, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

define internal i1 @matches(ptr %argument, ptr %object) nounwind {
entry:
  ; The type comes first: only an array has the other fields.
  %wanted = load { ptr, ptr, i64, i64, i64 }, ptr %argument
  %wanted_type = extractvalue { ptr, ptr, i64, i64, i64 } %wanted, 0
  %type.at = getelementptr %array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %same_type = icmp eq ptr %type, %wanted_type
  br i1 %same_type, label %kind, label %no
kind:
  %wanted_dtype = extractvalue { ptr, ptr, i64, i64, i64 } %wanted, 1
  %is_float = icmp eq ptr %wanted_dtype, null
  br i1 %is_float, label %yes, label %fields
fields:
  %array = load %array, ptr %object
  %dtype = extractvalue %array %array, 7
  %same_dtype = icmp eq ptr %dtype, %wanted_dtype
  %wanted_flags = extractvalue { ptr, ptr, i64, i64, i64 } %wanted, 2
  %flags.narrow = extractvalue %array %array, 8
  %flags = zext i32 %flags.narrow to i64
  %present = and i64 %flags, %wanted_flags
  %has_flags = icmp eq i64 %present, %wanted_flags
  %wanted_rank = extractvalue { ptr, ptr, i64, i64, i64 } %wanted, 4
  %rank.narrow = extractvalue %array %array, 3
  %rank = zext i32 %rank.narrow to i64
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %shape = extractvalue %array %array, 4
  %strides = extractvalue %array %array, 5
  %contiguous = and i64 %wanted_flags, 1  ; NPY_ARRAY_C_CONTIGUOUS, which implies the strides
  %is_dense = icmp ne i64 %contiguous, 0
  %usable = and i1 %same_dtype, %has_flags
  %alike = and i1 %usable, %same_rank
  br i1 %alike, label %loop, label %no
loop:
  %axis = phi i64 [ 0, %fields ], [ %axis.next, %compare ]
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %yes
compare:
  %wanted_length.at = getelementptr %argument, ptr %argument, i64 0, i32 5, i64 %axis
  %wanted_length = load i64, ptr %wanted_length.at
  %length.at = getelementptr i64, ptr %shape, i64 %axis
  %length = load i64, ptr %length.at
  %same_length = icmp eq i64 %length, %wanted_length
  %wanted_stride.at = getelementptr %argument, ptr %argument, i64 0, i32 6, i64 %axis
  %wanted_stride = load i64, ptr %wanted_stride.at
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %same_stride = icmp eq i64 %stride, %wanted_stride
  %stride_fits = or i1 %is_dense, %same_stride
  %same_axis = and i1 %same_length, %stride_fits
  %axis.next = add i64 %axis, 1
  br i1 %same_axis, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Returns false if an output overlaps another argument, or if the kernel fails.
define internal i1 @run(ptr %call, ptr %args) nounwind {
entry:
  %head = load { ptr, i64, i64 }, ptr %call
  %kernel = extractvalue { ptr, i64, i64 } %head, 0
  %count = extractvalue { ptr, i64, i64 } %head, 1
  %sizes = extractvalue { ptr, i64, i64 } %head, 2
  %length = add i64 %count, %sizes
  %words = alloca i64, i64 %length
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %gather ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %gather, label %launch
gather:
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %i)
  %data.at = getelementptr %array, ptr %object, i64 0, i32 2
  %data = load i64, ptr %data.at
  %word.at = getelementptr i64, ptr %words, i64 %i
  store i64 %data, ptr %word.at
  %clashes = call i1 @clashes_with_earlier(ptr %call, ptr %words, i64 %i)
  %i.next = add i64 %i, 1
  br i1 %clashes, label %no, label %loop
launch:
  %from = getelementptr %call, ptr %call, i64 0, i32 3, i64 %count
  %to = getelementptr i64, ptr %words, i64 %count
  %bytes = mul i64 %sizes, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %bytes, i1 false)
  ; Even for small arrays, since their size doesn't bound the kernel's time.
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %words)
  call void @PyEval_RestoreThread(ptr %thread)
  %fine = icmp eq i32 %status, 0
  ret i1 %fine
no:
  ret i1 false
}

; Whether argument i shares memory with one before it, when either is an output.
define internal i1 @clashes_with_earlier(ptr %call, ptr %words, i64 %i) nounwind {
entry:
  %ours = call { i64, i64, i1 } @extent(ptr %call, ptr %words, i64 %i)
  %our_start = extractvalue { i64, i64, i1 } %ours, 0
  %our_end = extractvalue { i64, i64, i1 } %ours, 1
  %we_write = extractvalue { i64, i64, i1 } %ours, 2
  br label %loop
loop:
  %j = phi i64 [ 0, %entry ], [ %j.next, %compare ]
  %more = icmp slt i64 %j, %i
  br i1 %more, label %compare, label %no
compare:
  %theirs = call { i64, i64, i1 } @extent(ptr %call, ptr %words, i64 %j)
  %their_start = extractvalue { i64, i64, i1 } %theirs, 0
  %their_end = extractvalue { i64, i64, i1 } %theirs, 1
  %they_write = extractvalue { i64, i64, i1 } %theirs, 2
  %starts_before = icmp ult i64 %our_start, %their_end
  %ends_after = icmp ugt i64 %our_end, %their_start
  %overlap = and i1 %starts_before, %ends_after
  %written = or i1 %we_write, %they_write
  %clash = and i1 %overlap, %written
  %j.next = add i64 %j, 1
  br i1 %clash, label %yes, label %loop
yes:
  ret i1 true
no:
  ret i1 false
}

; Where argument i starts and ends, and whether it is an output.
define internal { i64, i64, i1 } @extent(ptr %call, ptr %words, i64 %i) nounwind {
  %start.at = getelementptr i64, ptr %words, i64 %i
  %start = load i64, ptr %start.at
  %bytes.at = getelementptr %call, ptr %call, i64 0, i32 3, i64 %i, i32 3
  %bytes = load i64, ptr %bytes.at
  %end = add i64 %start, %bytes
  %flags.at = getelementptr %call, ptr %call, i64 0, i32 3, i64 %i, i32 2
  %flags = load i64, ptr %flags.at
  %writable = and i64 %flags, 1024  ; NPY_ARRAY_WRITEABLE
  %is_output = icmp ne i64 %writable, 0
  %extent.0 = insertvalue { i64, i64, i1 } poison, i64 %start, 0
  %extent.1 = insertvalue { i64, i64, i1 } %extent.0, i64 %end, 1
  %extent.2 = insertvalue { i64, i64, i1 } %extent.1, i1 %is_output, 2
  ret { i64, i64, i1 } %extent.2
}
