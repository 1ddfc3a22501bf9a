; How many threads a parallel loop uses.

@MAX_THREADS = private constant i64 1024  ; the length of @shares and @workers
@TENSORC_NUM_THREADS = private constant [20 x i8] c"TENSORC_NUM_THREADS\00"
@OMP_NUM_THREADS = private constant [16 x i8] c"OMP_NUM_THREADS\00"

; It is 0 until the default is needed, and -1 if that is to ask @team_size each time.
@thread_count = internal global i32 0

; A count of 0 or less restores the default, which is then looked up afresh.
define void @tensorc_set_num_threads(i32 %count) nounwind {
  %wide = sext i32 %count to i64
  %clamped = call i32 @clamp_count(i64 %wide, i64 0)
  store atomic i32 %clamped, ptr @thread_count monotonic, align 4
  ret void
}

define i32 @tensorc_get_num_threads() nounwind {
entry:
  %count = load atomic i32, ptr @thread_count monotonic, align 4
  switch i32 %count, label %known [
    i32 0, label %resolve
    i32 -1, label %follow
  ]
known:
  ret i32 %count
follow:
  %team_size = load ptr, ptr @team_size
  %size = call i32 %team_size()
  %wide = sext i32 %size to i64
  %clamped = call i32 @clamp_count(i64 %wide, i64 1)
  ret i32 %clamped
resolve:
  %default = call i32 @default_count()
  ; A count that another thread has set in the meantime stays.
  cmpxchg ptr @thread_count, i32 0, i32 %default monotonic monotonic
  %resolved = call i32 @tensorc_get_num_threads()
  ret i32 %resolved
}

define internal i32 @clamp_count(i64 %count, i64 %least) nounwind {
  %most = load i64, ptr @MAX_THREADS
  %raised = call i64 @llvm.smax.i64(i64 %count, i64 %least)
  %clamped = call i64 @llvm.smin.i64(i64 %raised, i64 %most)
  %narrow = trunc i64 %clamped to i32
  ret i32 %narrow
}

define internal i32 @default_count() nounwind noinline {
entry:
  %ours = call i64 @count_in_variable(ptr @TENSORC_NUM_THREADS)
  %has_ours = icmp sgt i64 %ours, 0
  br i1 %has_ours, label %clamp, label %try_team
try_team:
  %team_size = load ptr, ptr @team_size
  %follows = icmp ne ptr %team_size, null
  br i1 %follows, label %follow, label %try_openmp
follow:
  ret i32 -1
try_openmp:
  %openmp = call i64 @count_in_variable(ptr @OMP_NUM_THREADS)
  %has_openmp = icmp sgt i64 %openmp, 0
  br i1 %has_openmp, label %clamp, label %use_cores
use_cores:
  %cores = call i64 @tensorc_usable_cores()
  br label %clamp
clamp:
  %count = phi i64 [ %ours, %entry ], [ %openmp, %try_openmp ], [ %cores, %use_cores ]
  %clamped = call i32 @clamp_count(i64 %count, i64 1)
  ret i32 %clamped
}

; The number in an environment variable, or the first of a list such as "4,2". Otherwise 0.
define internal i64 @count_in_variable(ptr %name) nounwind {
entry:
  %rest.out = alloca ptr
  %text = call ptr @getenv(ptr %name)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %none, label %parse
parse:
  %count = call i64 @strtol(ptr %text, ptr %rest.out, i32 10)
  %rest = load ptr, ptr %rest.out
  br label %look
look:
  %at = phi ptr [ %rest, %parse ], [ %after, %look ]
  %after = getelementptr i8, ptr %at, i64 1
  %character = load i8, ptr %at
  switch i8 %character, label %none [
    i8 32, label %look   ; a space
    i8 44, label %found  ; a comma
    i8 0, label %found
  ]
found:
  ret i64 %count
none:
  ret i64 0
}
