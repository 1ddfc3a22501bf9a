; The thread pool: it runs one parallel loop at a time, with the caller as thread 0.

@pool_taken = internal global i32 0, align 128

; Only the thread that has taken the pool changes these. Both count the caller.
@threads_running = internal global i64 1
@threads_tried = internal global i64 1

; Calls task(from, to, closure) on disjoint, non-empty ranges that cover [begin, end).
define void @tensorc_parallel_for(ptr %task, ptr %closure, i64 %begin, i64 %end) nounwind {
entry:
  %empty = icmp sge i64 %begin, %end
  br i1 %empty, label %exit, label %size_up
size_up:
  %count = sub i64 %end, %begin
  %setting = call i32 @tensorc_get_num_threads()
  %allowed = zext i32 %setting to i64
  %wanted = call i64 @llvm.umin.i64(i64 %allowed, i64 %count)
  %alone = icmp eq i64 %wanted, 1
  br i1 %alone, label %inline, label %look
look:
  %holds_team = call i1 @holds_team()
  br i1 %holds_team, label %team, label %check
check:
  %is_nested = call i1 @team_is_busy()
  br i1 %is_nested, label %inline, label %take
take:
  %won = call i1 @take_pool()
  br i1 %won, label %choose, label %inline
choose:
  %on_team = call i1 @team_suffices(i64 %allowed)
  br i1 %on_team, label %open, label %share
open:
  call void @open_team(i64 %allowed)
  br label %team
team:
  call void @run_on_team(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %wanted)
  br label %exit
share:
  %running = call i64 @grow_pool(i64 %wanted)
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %running)
  call void @plan_job(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %threads)
  call void @lead_job(i64 0, i64 %threads)
  store atomic i32 0, ptr @pool_taken release, align 4
  br label %exit
inline:
  call void %task(i64 %begin, i64 %end, ptr %closure)
  br label %exit
exit:
  ret void
}

; Runs the planned job, with the help of the @workers after `first`.
define internal void @lead_job(i64 %first, i64 %threads) nounwind {
  call void @for_each_worker(ptr @invite, i64 %first, i64 %threads)
  call void @run_job(i64 0)
  call void @for_each_worker(ptr @dismiss, i64 %first, i64 %threads)
  ret void
}

; Starts the workers ahead of a loop, unless another thread's loop has the pool.
define internal void @start_pool(i64 %wanted) nounwind {
entry:
  %tried = load atomic i64, ptr @threads_tried monotonic, align 8
  %is_new = icmp ugt i64 %wanted, %tried
  br i1 %is_new, label %look, label %exit
look:
  %on_team = call i1 @team_suffices(i64 %wanted)
  br i1 %on_team, label %exit, label %take
take:
  %won = call i1 @take_pool()
  br i1 %won, label %grow, label %exit
grow:
  call i64 @grow_pool(i64 %wanted)
  store atomic i32 0, ptr @pool_taken release, align 4
  br label %exit
exit:
  ret void
}

define internal i1 @take_pool() nounwind alwaysinline {
  call i32 @pthread_once(ptr @pool_once, ptr @watch_for_fork)
  %race = cmpxchg ptr @pool_taken, i32 0, i32 1 acquire monotonic
  %won = extractvalue { i32, i1 } %race, 1
  ret i1 %won
}

define internal void @for_each_worker(ptr %action, i64 %first, i64 %threads) nounwind alwaysinline {
entry:
  br label %loop
loop:
  %thread = phi i64 [ 1, %entry ], [ %thread.next, %act ]
  %more = icmp ult i64 %thread, %threads
  br i1 %more, label %act, label %exit
act:
  %index = add i64 %first, %thread
  call void %action(i64 %index)
  %thread.next = add i64 %thread, 1
  br label %loop
exit:
  ret void
}

; Starts workers until there are `wanted` threads, and returns how many there are. Once the system
; has refused one, it is asked again only for a larger count, so that calls stay cheap.
define internal i64 @grow_pool(i64 %wanted) nounwind {
  %affinity = alloca %cpu_set, align 8
  %tried = load i64, ptr @threads_tried
  %is_new = icmp ugt i64 %wanted, %tried
  br i1 %is_new, label %try, label %exit
try:
  store atomic i64 %wanted, ptr @threads_tried monotonic, align 8
  call void @tensorc_unbind_thread(ptr %affinity)  ; A thread inherits its creator's affinity.
  br label %start
start:
  %thread = load i64, ptr @threads_running
  %started = call i1 @start_worker(i64 %thread)
  br i1 %started, label %count, label %rebind
count:
  %grown = add i64 %thread, 1
  store i64 %grown, ptr @threads_running
  %more = icmp ult i64 %grown, %wanted
  br i1 %more, label %start, label %rebind
rebind:
  call void @tensorc_rebind_thread(ptr %affinity)
  br label %exit
exit:
  %running = load i64, ptr @threads_running
  ret i64 %running
}

define internal void @watch_for_fork() nounwind {
  call i32 @pthread_atfork(ptr null, ptr null, ptr @forget_workers, ptr null)
  ret void
}

; A forked child has none of the workers, nor the thread that may have had the pool. It has no team
; either, though libgomp would wait for one.
define internal void @forget_workers() nounwind {
  store i1 false, ptr @has_team
  store atomic i64 0, ptr @team_holder monotonic, align 8
  store i64 1, ptr @threads_running
  store i64 1, ptr @threads_tried
  store atomic i32 0, ptr @pool_taken release, align 4
  ret void
}
