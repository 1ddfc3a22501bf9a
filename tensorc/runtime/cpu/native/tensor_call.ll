; A tensor call repeats a kernel's call on PyTorch's tensors, and allocates its outputs.
; It asks the tensors through Python's calling protocol, so it knows nothing of their layout.

; All from Python's stable ABI.
@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_Occurred()
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare i64 @PyLong_AsLongLong(ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_GetSlice(ptr, i64, i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; As tensor_call.py packs them. The operands, outputs first, are followed by the kernel's words.
; An operand is: its word, its position among the arguments, and its element's bytes (0 for a float).
%operand = type { i64, i64, i64 }
%call = type { ptr, i64, i64, i64, [0 x %operand] }  ; kernel, outputs, operands, words

; A METH_O function whose `self` is: the packed call, a check for each argument, a maker for each
; operand, and functions for a tensor's address and its offset in its storage.
; Returns the tuple of outputs, or None if it didn't run.
define ptr @tensorc_run_on_tensors(ptr %self, ptr %args) nounwind {
entry:
  %checks = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %alike = call i1 @all_pass(ptr %checks, ptr %args)
  br i1 %alike, label %begin, label %decline
begin:
  %packed = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %call = call ptr @PyBytes_AsString(ptr %packed)
  %head = load { ptr, i64, i64, i64 }, ptr %call
  %kernel = extractvalue { ptr, i64, i64, i64 } %head, 0
  %outputs = extractvalue { ptr, i64, i64, i64 } %head, 1
  %count = extractvalue { ptr, i64, i64, i64 } %head, 2
  %length = extractvalue { ptr, i64, i64, i64 } %head, 3
  %words = alloca i64, i64 %length
  %known = getelementptr %call, ptr %call, i64 0, i32 4, i64 %count
  %bytes = mul i64 %length, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %known, i64 %bytes, i1 false)
  %makers = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %held = call ptr @PyTuple_New(i64 %count)
  %no_room = icmp eq ptr %held, null
  br i1 %no_room, label %decline, label %loop
loop:
  %i = phi i64 [ 0, %begin ], [ %i.next, %gather ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %make, label %launch
make:
  %operand.at = getelementptr %call, ptr %call, i64 0, i32 4, i64 %i
  %operand = load %operand, ptr %operand.at
  %position = extractvalue %operand %operand, 1
  %maker = call ptr @PyTuple_GetItem(ptr %makers, i64 %i)
  %object = call ptr @made(ptr %maker, ptr %args, i64 %position)
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %discard, label %gather
gather:
  call i32 @PyTuple_SetItem(ptr %held, i64 %i, ptr %object)
  %index = extractvalue %operand %operand, 0
  %itemsize = extractvalue %operand %operand, 2
  %word.at = getelementptr i64, ptr %words, i64 %index
  %usable = call i1 @store_word(ptr %self, ptr %object, i64 %itemsize, ptr %word.at)
  %i.next = add i64 %i, 1
  br i1 %usable, label %loop, label %discard
launch:
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %words)
  call void @PyEval_RestoreThread(ptr %thread)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %finish, label %discard
finish:
  %results = call ptr @PyTuple_GetSlice(ptr %held, i64 0, i64 %outputs)
  call void @Py_DecRef(ptr %held)
  ret ptr %results
discard:
  call void @Py_DecRef(ptr %held)
  br label %decline
decline:
  %raised = call i1 @has_raised()
  br i1 %raised, label %raise, label %none
raise:
  ret ptr null
none:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
}

; Whether there is an argument for each check, and each check returns True for its own.
define internal i1 @all_pass(ptr %checks, ptr %args) nounwind {
entry:
  %count = call i64 @PyTuple_Size(ptr %checks)
  %given = call i64 @PyTuple_Size(ptr %args)
  %same_count = icmp eq i64 %given, %count
  br i1 %same_count, label %loop, label %no
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %ask ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %ask, label %yes
ask:
  %check = call ptr @PyTuple_GetItem(ptr %checks, i64 %i)
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %i)
  %answer = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %check, ptr %object, ptr null)
  %passes = icmp eq ptr %answer, @_Py_TrueStruct
  call void @Py_DecRef(ptr %answer)  ; which takes null too
  %i.next = add i64 %i, 1
  br i1 %passes, label %loop, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Returns a new reference to an operand, or null. An output, whose position is negative, is
; `maker()`. An input is `maker(argument)`, or the argument itself if the maker is None.
define internal ptr @made(ptr %maker, ptr %args, i64 %position) nounwind {
entry:
  %is_output = icmp slt i64 %position, 0
  br i1 %is_output, label %output, label %input
output:
  %new = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %maker, ptr null)
  ret ptr %new
input:
  %object = call ptr @PyTuple_GetItem(ptr %args, i64 %position)
  %as_given = icmp eq ptr %maker, @_Py_NoneStruct
  br i1 %as_given, label %itself, label %copy
itself:
  call void @Py_IncRef(ptr %object)
  ret ptr %object
copy:
  %copied = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %maker, ptr %object, ptr null)
  ret ptr %copied
}

; Stores a float's value or a tensor's address. Returns false if the kernel can't use it.
define internal i1 @store_word(ptr %self, ptr %object, i64 %itemsize, ptr %word.at) nounwind {
entry:
  %is_float = icmp eq i64 %itemsize, 0
  br i1 %is_float, label %float, label %tensor
float:
  %value = call double @PyFloat_AsDouble(ptr %object)
  store double %value, ptr %word.at
  ret i1 true
tensor:
  %address = call i64 @ask(ptr %self, i64 3, ptr %object)
  store i64 %address, ptr %word.at
  %mask = sub i64 %itemsize, 1
  %excess = and i64 %address, %mask
  %aligned = icmp eq i64 %excess, 0
  %answered = icmp ne i64 %address, -1
  %plausible = and i1 %aligned, %answered
  br i1 %plausible, label %storage, label %no
storage:
  ; A view of a storage that was freed reports its offset as an address.
  %offset = call i64 @ask(ptr %self, i64 4, ptr %object)
  %offset.bytes = mul i64 %offset, %itemsize
  %has_memory = icmp ne i64 %address, %offset.bytes
  %has_offset = icmp ne i64 %offset, -1
  %usable = and i1 %has_memory, %has_offset
  ret i1 %usable
no:
  ret i1 false
}

; Returns the integer that the function `self[i]` gives for a tensor, or -1 if it raises.
define internal i64 @ask(ptr %self, i64 %i, ptr %tensor) nounwind {
entry:
  %function = call ptr @PyTuple_GetItem(ptr %self, i64 %i)
  %answer = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %function, ptr %tensor, ptr null)
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %raised, label %read
read:
  %number = call i64 @PyLong_AsLongLong(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  ret i64 %number
raised:
  ret i64 -1
}

define internal i1 @has_raised() nounwind {
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  ret i1 %raised
}
