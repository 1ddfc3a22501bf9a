; Scratch memory: each thread keeps one block for each level, so that a warm call allocates nothing
; and touches no new page. Level 0 is for a kernel's body, and level 1 for a parallel task.
;
; A block starts with a 64-byte header that holds its capacity. It hangs from a pthread key, because
; JIT-loaded code can't use thread-local variables, and the key frees it when the thread exits.
;
; A caller that must never allocate, such as a model's run, lends memory of its own instead.

; The memory and the bytes of each level, and the number of threads that each have level 1's bytes.
%loan = type { [2 x ptr], [2 x i64], i64 }

@scratch_keys = internal global [3 x i64] zeroinitializer  ; of each level's block, and of the loan
@scratch_ready = internal global i1 false

@MOST_BYTES_KEPT = private constant i64 67108864

; The memory that there is. malloc may promise more, and using that would kill the process.
@scratch_limit = internal global i64 0

; Returns 64-byte aligned memory, or null if there isn't enough.
define ptr @tensorc_scratch_acquire(i32 %level, i64 %bytes) nounwind {
entry:
  %new.out = alloca ptr
  %loan = call ptr @current_loan()
  %has_loan = icmp ne ptr %loan, null
  br i1 %has_loan, label %borrow, label %own
borrow:
  %lent.at = getelementptr %loan, ptr %loan, i64 0, i32 0, i32 %level
  %lent_bytes.at = getelementptr %loan, ptr %loan, i64 0, i32 1, i32 %level
  %lent_bytes = load i64, ptr %lent_bytes.at
  %is_enough = icmp ule i64 %bytes, %lent_bytes
  br i1 %is_enough, label %borrowed, label %own
borrowed:
  %lent = load ptr, ptr %lent.at
  ret ptr %lent
own:
  %ready = load i1, ptr @scratch_ready
  %limit = load i64, ptr @scratch_limit
  %sane = icmp ule i64 %bytes, %limit
  %possible = and i1 %ready, %sane
  br i1 %possible, label %look, label %fail
look:
  %key = call i64 @scratch_key(i32 %level)
  %kept = call ptr @pthread_getspecific(i64 %key)
  %has_none = icmp eq ptr %kept, null
  br i1 %has_none, label %allocate, label %measure
measure:
  %capacity = load i64, ptr %kept
  %fits = icmp ule i64 %bytes, %capacity
  br i1 %fits, label %found, label %outgrown
outgrown:
  call void @drop_block(i64 %key, ptr %kept)
  br label %allocate
allocate:
  %total = add i64 %bytes, 64
  %error = call i32 @posix_memalign(ptr %new.out, i64 64, i64 %total)
  %allocated = icmp eq i32 %error, 0
  br i1 %allocated, label %keep, label %fail
keep:
  %new = load ptr, ptr %new.out
  store i64 %bytes, ptr %new
  %key_error = call i32 @pthread_setspecific(i64 %key, ptr %new)
  %stored = icmp eq i32 %key_error, 0
  br i1 %stored, label %found, label %undo
undo:
  call void @free(ptr %new)
  br label %fail
found:
  %block = phi ptr [ %kept, %measure ], [ %new, %keep ]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
fail:
  ret ptr null
}

; Harmless after an acquire that failed.
define void @tensorc_scratch_release(i32 %level) nounwind {
  %ready = load i1, ptr @scratch_ready
  br i1 %ready, label %look, label %exit
look:
  %key = call i64 @scratch_key(i32 %level)
  %block = call ptr @pthread_getspecific(i64 %key)
  %has_none = icmp eq ptr %block, null
  br i1 %has_none, label %exit, label %measure
measure:
  %capacity = load i64, ptr %block
  %most = load i64, ptr @MOST_BYTES_KEPT
  %huge = icmp ugt i64 %capacity, %most
  br i1 %huge, label %drop, label %exit
drop:
  call void @drop_block(i64 %key, ptr %block)
  br label %exit
exit:
  ret void
}

; Lends memory to this thread's kernels and to their tasks, until null is lent. It also does all
; else that a first kernel would allocate for.
define void @tensorc_scratch_lend(ptr %loan) nounwind {
entry:
  call void @set_loan(ptr %loan)
  %ends = icmp eq ptr %loan, null
  br i1 %ends, label %finish, label %prepare
finish:
  %holds_team = call i1 @holds_team()
  br i1 %holds_team, label %close, label %exit
close:
  call void @close_team()
  br label %exit
prepare:
  %threads.at = getelementptr %loan, ptr %loan, i64 0, i32 2
  %threads = load i64, ptr %threads.at
  call void @start_pool(i64 %threads)
  call i64 @tensorc_stack_room()
  br label %exit
exit:
  ret void
}

; Makes `part` a worker's share of the caller's loan, and lends it to the worker's tasks.
define internal void @adopt_loan(ptr %callers, i64 %thread, ptr %part) nounwind {
entry:
  %has_loan = icmp ne ptr %callers, null
  br i1 %has_loan, label %look, label %none
look:
  %loan = load %loan, ptr %callers
  %threads = extractvalue %loan %loan, 2
  %has_share = icmp ult i64 %thread, %threads  ; The thread count may have just been raised.
  br i1 %has_share, label %share, label %none
share:
  %first = extractvalue %loan %loan, 0, 1
  %bytes = extractvalue %loan %loan, 1, 1
  %offset = mul i64 %bytes, %thread
  %memory = getelementptr i8, ptr %first, i64 %offset
  %part.0 = insertvalue %loan %loan, ptr %memory, 0, 1
  %part.1 = insertvalue %loan %part.0, i64 0, 1, 0
  %part.2 = insertvalue %loan %part.1, i64 1, 2
  store %loan %part.2, ptr %part
  call void @set_loan(ptr %part)
  ret void
none:
  call void @set_loan(ptr null)
  ret void
}

define internal ptr @current_loan() nounwind {
entry:
  %ready = call i1 @has_scratch_keys()
  br i1 %ready, label %look, label %none
look:
  %key = call i64 @scratch_key(i32 2)
  %loan = call ptr @pthread_getspecific(i64 %key)
  ret ptr %loan
none:
  ret ptr null
}

define internal void @set_loan(ptr %loan) nounwind {
entry:
  %ready = call i1 @has_scratch_keys()
  br i1 %ready, label %set, label %exit
set:
  %key = call i64 @scratch_key(i32 2)
  call i32 @pthread_setspecific(i64 %key, ptr %loan)
  br label %exit
exit:
  ret void
}

define internal i1 @has_scratch_keys() nounwind {
  call i32 @pthread_once(ptr @scratch_once, ptr @set_up_scratch)
  %ready = load i1, ptr @scratch_ready
  ret i1 %ready
}

define internal i64 @scratch_key(i32 %level) nounwind {
  %at = getelementptr i64, ptr @scratch_keys, i32 %level
  %key = load i64, ptr %at
  ret i64 %key
}

define internal void @drop_block(i64 %key, ptr %block) nounwind {
  call i32 @pthread_setspecific(i64 %key, ptr null)
  call void @free(ptr %block)
  ret void
}

define internal void @set_up_scratch() nounwind {
  %memory = call i64 @tensorc_total_memory()
  store i64 %memory, ptr @scratch_limit
  %second = getelementptr i64, ptr @scratch_keys, i64 1
  %error.0 = call i32 @pthread_key_create(ptr @scratch_keys, ptr @free)
  %error.1 = call i32 @pthread_key_create(ptr %second, ptr @free)
  %third = getelementptr i64, ptr @scratch_keys, i64 2
  %error.2 = call i32 @pthread_key_create(ptr %third, ptr null)
  %either = or i32 %error.0, %error.1
  %errors = or i32 %either, %error.2
  %ready = icmp eq i32 %errors, 0
  store i1 %ready, ptr @scratch_ready
  ret void
}
