; One worker thread, and how the calling thread talks to it: through a single word of state.
;
;   0 IDLE     spinning  -> INVITED by the caller, or ASLEEP by the worker when it tires
;   1 ASLEEP             -> INVITED by the caller, who then signals
;   2 INVITED            -> WORKING by the worker, or IDLE by the caller when the job is over
;   3 WORKING            -> IDLE by the worker
;
; The caller can take an invitation back, so it never waits for a worker to wake. Inviting
; publishes the job (release, acquire), and leaving WORKING publishes the results.

%worker = type { i32, [31 x i32], %opaque, %opaque }  ; state, padding, mutex, condition

; The pool's own by thread number, and then the members of team.ll. Thread 0 is the caller.
@workers = internal global [2048 x %worker] zeroinitializer, align 128

@SPIN_NANOSECONDS = private constant i64 100000
@STACK_BYTES = private constant i64 8388608

define internal void @reset_worker(i64 %index) nounwind {
  %state = getelementptr %worker, ptr @workers, i64 %index, i32 0
  %mutex = getelementptr %worker, ptr @workers, i64 %index, i32 2
  %condition = getelementptr %worker, ptr @workers, i64 %index, i32 3
  store i32 0, ptr %state
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

; Returns whether the thread started.
define internal i1 @start_worker(i64 %thread) nounwind {
  %handle.out = alloca i64
  %attributes = alloca %opaque
  %all_signals = alloca %opaque
  %old_signals = alloca %opaque

  call void @reset_worker(i64 %thread)  ; After a fork it holds whatever the parent's worker left.

  %stack = load i64, ptr @STACK_BYTES
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack)

  ; A thread inherits its creator's mask. Signals are for the application's own threads.
  %set_mask = load i32, ptr @SIG_SETMASK
  call i32 @sigfillset(ptr %all_signals)
  call i32 @pthread_sigmask(i32 %set_mask, ptr %all_signals, ptr %old_signals)
  %argument = inttoptr i64 %thread to ptr
  %error = call i32 @pthread_create(ptr %handle.out, ptr %attributes, ptr @worker_main, ptr %argument)
  call i32 @pthread_sigmask(i32 %set_mask, ptr %old_signals, ptr null)
  call i32 @pthread_attr_destroy(ptr %attributes)

  %started = icmp eq i32 %error, 0
  br i1 %started, label %detach, label %failed
detach:
  %handle = load i64, ptr %handle.out
  call i32 @pthread_detach(i64 %handle)
  ret i1 true
failed:
  ret i1 false
}

define internal ptr @worker_main(ptr %argument) nounwind {
  %thread = ptrtoint ptr %argument to i64
  call void @serve(i64 0, i64 %thread)
  ret ptr null
}

; Helps with each job that it is invited to, until one has no task.
define internal void @serve(i64 %first, i64 %thread) nounwind {
entry:
  %own_loan = alloca %loan
  %index = add i64 %first, %thread
  %state = getelementptr %worker, ptr @workers, i64 %index, i32 0
  br label %wait
wait:
  %invited = call i1 @spin_while(ptr %state, i32 0, i1 true)  ; IDLE
  br i1 %invited, label %accept, label %sleep
sleep:
  call void @sleep_until_invited(i64 %index)
  br label %wait
accept:
  %race = cmpxchg ptr %state, i32 2, i32 3 acquire monotonic  ; INVITED -> WORKING
  %accepted = extractvalue { i32, i1 } %race, 1
  br i1 %accepted, label %read, label %wait
read:
  %job = load %job, ptr @job
  %task = extractvalue %job %job, 0
  %is_over = icmp eq ptr %task, null
  br i1 %is_over, label %exit, label %work
work:
  %mode = extractvalue %job %job, 4
  %loan = extractvalue %job %job, 5
  call void @adopt_float_mode(i64 %mode)
  call void @adopt_loan(ptr %loan, i64 %thread, ptr %own_loan)
  call void @run_job(i64 %thread)
  store atomic i32 0, ptr %state release, align 4  ; IDLE
  br label %wait
exit:
  ret void
}

define internal void @sleep_until_invited(i64 %index) nounwind {
entry:
  %state = getelementptr %worker, ptr @workers, i64 %index, i32 0
  %mutex = getelementptr %worker, ptr @workers, i64 %index, i32 2
  %condition = getelementptr %worker, ptr @workers, i64 %index, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  cmpxchg ptr %state, i32 0, i32 1 acq_rel monotonic  ; IDLE -> ASLEEP
  br label %check
check:
  %now = load atomic i32, ptr %state monotonic, align 4
  %asleep = icmp eq i32 %now, 1
  br i1 %asleep, label %block, label %exit
block:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check
exit:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @invite(i64 %index) nounwind {
  %state = getelementptr %worker, ptr @workers, i64 %index, i32 0
  %before = atomicrmw xchg ptr %state, i32 2 acq_rel  ; INVITED
  %asleep = icmp eq i32 %before, 1
  br i1 %asleep, label %wake, label %exit
wake:
  ; The worker holds the mutex from its check until it blocks, so the signal can't fall in between.
  %mutex = getelementptr %worker, ptr @workers, i64 %index, i32 2
  %condition = getelementptr %worker, ptr @workers, i64 %index, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %exit
exit:
  ret void
}

; Takes the invitation back or, if it was accepted, waits for the worker to finish.
define internal void @dismiss(i64 %index) nounwind {
  %state = getelementptr %worker, ptr @workers, i64 %index, i32 0
  %race = cmpxchg ptr %state, i32 2, i32 0 acquire acquire  ; INVITED -> IDLE
  %before = extractvalue { i32, i1 } %race, 0
  %working = icmp eq i32 %before, 3
  br i1 %working, label %spin, label %exit
spin:
  %finished = call i1 @spin_while(ptr %state, i32 3, i1 false)
  br i1 %finished, label %exit, label %yield
yield:
  ; The worker may be waiting for this very core.
  call i32 @sched_yield()
  %now = load atomic i32, ptr %state acquire, align 4
  %still_working = icmp eq i32 %now, 3
  br i1 %still_working, label %yield, label %exit
exit:
  ret void
}

; Returns true once *state differs from `value`, or false after SPIN_NANOSECONDS.
; An idle worker is `polite`: on a crowded machine it may be spinning on the caller's own core.
; The caller is not, since giving way to another process would cost it a whole time slice.
define internal i1 @spin_while(ptr %state, i32 %value, i1 %polite) nounwind {
entry:
  %limit = load i64, ptr @SPIN_NANOSECONDS
  %start = call i64 @nanoseconds()
  br label %look
look:
  %turn = phi i32 [ 0, %entry ], [ %turn.next, %pause ], [ 0, %check_clock ]
  %now = load atomic i32, ptr %state acquire, align 4
  %same = icmp eq i32 %now, %value
  br i1 %same, label %pause, label %changed
pause:
  call void @relax()
  %turn.next = add i32 %turn, 1
  %due = icmp eq i32 %turn.next, 64
  br i1 %due, label %take_a_break, label %look
take_a_break:
  br i1 %polite, label %give_way, label %check_clock
give_way:
  call i32 @sched_yield()
  br label %check_clock
check_clock:
  %time = call i64 @nanoseconds()
  %elapsed = sub i64 %time, %start
  %tired = icmp sgt i64 %elapsed, %limit
  br i1 %tired, label %gave_up, label %look
changed:
  ret i1 true
gave_up:
  ret i1 false
}
