; An OpenMP runtime's team can stand in for the pool's workers, so that two sets of idle threads
; don't spin on each other's cores. Only python.ll ever sets this up.
;
; While a parallel region is open, its members act as workers. Opening one costs system calls, so a
; sequence of kernels keeps its region, and the pool, until it takes back its loan.

@has_team = internal global i1 false
@team_size = internal global ptr null       ; i32 (), whose answer depends on the calling thread
@team_start = internal global ptr null      ; GOMP_parallel_start, which LLVM's and Intel's have too
@team_end = internal global ptr null        ; GOMP_parallel_end
@team_thread = internal global ptr null     ; omp_get_thread_num
@team_is_active = internal global ptr null  ; omp_in_parallel

@team_threads = internal global i64 0  ; how many of the open region's threads take part
@team_holder = internal global i64 0   ; the thread that has a region open between two loops

@FIRST_MEMBER = private constant i64 1024        ; in @workers
@TEAM_STACK_BYTES = private constant i64 524288  ; more than any kernel asks of its caller

; Returns whether the calling thread's team has this many threads.
define internal i1 @team_suffices(i64 %threads) nounwind {
entry:
  %has_team = load i1, ptr @has_team
  br i1 %has_team, label %compare, label %no
compare:
  %team_size = load ptr, ptr @team_size
  %size = call i32 %team_size()
  %wide = sext i32 %size to i64
  %suffices = icmp sge i64 %wide, %threads
  ret i1 %suffices
no:
  ret i1 false
}

; Returns whether the calling thread is inside a parallel region, where every core has work already.
define internal i1 @team_is_busy() nounwind {
entry:
  %has_team = load i1, ptr @has_team
  br i1 %has_team, label %ask, label %no
ask:
  %is_active = load ptr, ptr @team_is_active
  %answer = call i32 %is_active()
  %is_busy = icmp ne i32 %answer, 0
  ret i1 %is_busy
no:
  ret i1 false
}

define internal i1 @holds_team() nounwind {
entry:
  %holder = load atomic i64, ptr @team_holder monotonic, align 8
  %is_held = icmp ne i64 %holder, 0
  br i1 %is_held, label %compare, label %no
compare:
  %self = call i64 @pthread_self()
  %is_self = icmp eq i64 %holder, %self
  ret i1 %is_self
no:
  ret i1 false
}

; The caller has taken the pool. It asks for no count, since libgomp ends the threads that a smaller
; team leaves out. If the team is too small after all, its threads take the others' shares.
define internal void @open_team(i64 %threads) nounwind {
  store i64 %threads, ptr @team_threads
  %first = load i64, ptr @FIRST_MEMBER
  call void @for_each_worker(ptr @reset_worker, i64 %first, i64 %threads)
  %start = load ptr, ptr @team_start
  call void %start(ptr @team_member, ptr null, i32 0)
  ret void
}

define internal void @run_on_team(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %wanted) nounwind {
entry:
  store atomic i64 0, ptr @team_holder monotonic, align 8  ; so that a nested loop runs inline
  %first = load i64, ptr @FIRST_MEMBER
  %most = load i64, ptr @team_threads
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %most)
  call void @plan_job(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %threads)
  call void @lead_job(i64 %first, i64 %threads)
  %loan = call ptr @current_loan()
  %more_follow = icmp ne ptr %loan, null
  br i1 %more_follow, label %hold, label %close
hold:
  %self = call i64 @pthread_self()
  store atomic i64 %self, ptr @team_holder monotonic, align 8
  ret void
close:
  call void @close_team()
  ret void
}

; Ends the region, and gives up the pool.
define internal void @close_team() nounwind {
  store atomic i64 0, ptr @team_holder monotonic, align 8
  store ptr null, ptr @job  ; A job with no task sends its workers away.
  %first = load i64, ptr @FIRST_MEMBER
  %threads = load i64, ptr @team_threads
  call void @for_each_worker(ptr @invite, i64 %first, i64 %threads)
  %end = load ptr, ptr @team_end
  call void %end()
  store atomic i32 0, ptr @pool_taken release, align 4
  ret void
}

define internal void @team_member(ptr %unused) nounwind {
entry:
  %team_thread = load ptr, ptr @team_thread
  %number = call i32 %team_thread()
  %thread = zext i32 %number to i64
  %threads = load i64, ptr @team_threads
  %is_wanted = icmp ult i64 %thread, %threads
  %room = call i64 @tensorc_stack_room()  ; OMP_STACKSIZE may have made it small.
  %needed = load i64, ptr @TEAM_STACK_BYTES
  %has_room = icmp uge i64 %room, %needed
  %helps = and i1 %is_wanted, %has_room
  br i1 %helps, label %help, label %exit
help:
  %own_mode = call i64 @get_float_mode()
  %first = load i64, ptr @FIRST_MEMBER
  call void @serve(i64 %first, i64 %thread)
  call void @set_loan(ptr null)  ; The thread goes back to its owner as it came.
  call void @adopt_float_mode(i64 %own_mode)
  br label %exit
exit:
  ret void
}
