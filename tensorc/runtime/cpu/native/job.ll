; How one parallel loop's iterations are shared out.
;
; Each thread has a contiguous share, the same one from call to call, so its data stays in its
; cache. It takes chunks from the front of that share, and then from the others' shares, so a slow
; or absent thread delays nobody by more than the chunk that it holds.
;
; The pool orders these plain loads and stores: @plan_job runs only while no worker is in @run_job.

%job = type { ptr, ptr, i64, i64, i64, ptr }  ; task, closure, threads, smallest chunk, float mode, loan
%share = type { i64, i64, [14 x i64] }        ; next, end, and padding against false sharing

@job = internal global %job zeroinitializer, align 128
@shares = internal global [1024 x %share] zeroinitializer, align 128

; Cuts [begin, end) into `threads` shares whose lengths differ by at most 1.
define internal void @plan_job(ptr %task, ptr %closure, i64 %begin, i64 %end, i64 %threads) nounwind {
entry:
  %count = sub i64 %end, %begin
  %each = udiv i64 %count, %threads
  %extra = urem i64 %count, %threads
  %sliver = udiv i64 %each, 32
  %smallest = call i64 @llvm.umax.i64(i64 %sliver, i64 1)
  %job.0 = insertvalue %job poison, ptr %task, 0
  %job.1 = insertvalue %job %job.0, ptr %closure, 1
  %job.2 = insertvalue %job %job.1, i64 %threads, 2
  %job.3 = insertvalue %job %job.2, i64 %smallest, 3
  %mode = call i64 @get_float_mode()
  %job.4 = insertvalue %job %job.3, i64 %mode, 4
  %loan = call ptr @current_loan()
  %job.5 = insertvalue %job %job.4, ptr %loan, 5
  store %job %job.5, ptr @job
  br label %share
share:
  %thread = phi i64 [ 0, %entry ], [ %thread.next, %share ]
  %from = phi i64 [ %begin, %entry ], [ %to, %share ]
  %is_longer = icmp ult i64 %thread, %extra
  %one_more = zext i1 %is_longer to i64
  %length = add i64 %each, %one_more
  %to = add i64 %from, %length
  %next.at = getelementptr %share, ptr @shares, i64 %thread, i32 0
  %end.at = getelementptr %share, ptr @shares, i64 %thread, i32 1
  store i64 %from, ptr %next.at
  store i64 %to, ptr %end.at
  %thread.next = add i64 %thread, 1
  %more = icmp ult i64 %thread.next, %threads
  br i1 %more, label %share, label %exit
exit:
  ret void
}

; Makes a worker round and flush subnormals as the caller does, or a result would depend on which
; thread took its chunk. Exceptions never trap there, since a worker blocks every signal.
define internal void @adopt_float_mode(i64 %mode) nounwind {
  %own = call i64 @get_float_mode()
  %same = icmp eq i64 %own, %mode
  br i1 %same, label %exit, label %set  ; Writing the register can stall the pipeline.
set:
  call void @set_float_mode(i64 %mode)
  br label %exit
exit:
  ret void
}

; Drains every share, starting with this thread's own. On return nothing is left to claim, though
; other threads may still be running their last chunks.
define internal void @run_job(i64 %self) nounwind {
entry:
  %job = load %job, ptr @job
  %task = extractvalue %job %job, 0
  %closure = extractvalue %job %job, 1
  %threads = extractvalue %job %job, 2
  %smallest = extractvalue %job %job, 3
  br label %visit
visit:
  %owner = phi i64 [ %self, %entry ], [ %owner.next, %visit ]
  call void @drain_share(i64 %owner, ptr %task, ptr %closure, i64 %smallest)
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %threads
  %owner.next = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %owner.next, %self
  br i1 %round, label %exit, label %visit
exit:
  ret void
}

; A chunk is a quarter of what is left: few claims at first, and an even finish.
define internal void @drain_share(i64 %owner, ptr %task, ptr %closure, i64 %smallest) nounwind {
entry:
  %next.at = getelementptr %share, ptr @shares, i64 %owner, i32 0
  %end.at = getelementptr %share, ptr @shares, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %from = load atomic i64, ptr %next.at monotonic, align 8
  %left = sub i64 %end, %from
  %empty = icmp eq i64 %left, 0
  br i1 %empty, label %exit, label %claim
claim:
  %quarter = udiv i64 %left, 4
  %wanted = call i64 @llvm.umax.i64(i64 %quarter, i64 %smallest)
  %length = call i64 @llvm.umin.i64(i64 %wanted, i64 %left)
  %to = add i64 %from, %length
  %race = cmpxchg ptr %next.at, i64 %from, i64 %to monotonic monotonic
  %won = extractvalue { i64, i1 } %race, 1
  br i1 %won, label %run, label %look
run:
  call void %task(i64 %from, i64 %to, ptr %closure)
  br label %look
exit:
  ret void
}
