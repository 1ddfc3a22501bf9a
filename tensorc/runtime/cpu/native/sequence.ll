; A sequence calls many kernels with no Python in between. See cpu/sequence.py.

declare i32 @tensorc_time(ptr, ptr, i64, ptr)
declare void @tensorc_scratch_lend(ptr)

; An operator, and the positions of its two operands among the values.
%formula = type { i64, i64, i64 }
; A kernel, and the positions of its condition and of its first word.
%call = type { ptr, i64, i64 }
; The formulas, their count and the position of the first one's result; the calls and their count;
; where their times go, or null; a loan of scratch memory; and the values.
%frame = type { ptr, i64, i64, ptr, i64, ptr, [5 x i64], [0 x i64] }

; Computes each formula in turn, into the values from `first` on.
define internal void @evaluate(ptr %formulas, i64 %count, ptr %values, i64 %first) nounwind {
entry:
  %results = getelementptr i64, ptr %values, i64 %first
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %keep ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %fetch, label %exit
fetch:
  %formula.at = getelementptr %formula, ptr %formulas, i64 %i
  %formula = load %formula, ptr %formula.at
  %operator = extractvalue %formula %formula, 0
  %a.position = extractvalue %formula %formula, 1
  %b.position = extractvalue %formula %formula, 2
  %a.at = getelementptr i64, ptr %values, i64 %a.position
  %b.at = getelementptr i64, ptr %values, i64 %b.position
  %a = load i64, ptr %a.at
  %b = load i64, ptr %b.at
  %is_less = icmp slt i64 %a, %b
  switch i64 %operator, label %add [
    i64 1, label %multiply
    i64 2, label %least
    i64 3, label %greatest
    i64 4, label %check
    i64 5, label %check
  ]
add:
  %sum = add i64 %a, %b
  br label %keep
multiply:
  %product = mul i64 %a, %b
  br label %keep
least:
  %min = select i1 %is_less, i64 %a, i64 %b
  br label %keep
greatest:
  %max = select i1 %is_less, i64 %b, i64 %a
  br label %keep
check:
  %by_zero = icmp eq i64 %b, 0
  br i1 %by_zero, label %keep, label %divide
divide:
  %truncated = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %is_inexact = icmp ne i64 %rest, 0
  %signs = xor i64 %rest, %b
  %signs_differ = icmp slt i64 %signs, 0
  %went_up = and i1 %is_inexact, %signs_differ
  %excess = zext i1 %went_up to i64
  %quotient = sub i64 %truncated, %excess
  %whole = mul i64 %quotient, %b
  %remainder = sub i64 %a, %whole
  %wants_quotient = icmp eq i64 %operator, 4
  %divided = select i1 %wants_quotient, i64 %quotient, i64 %remainder
  br label %keep
keep:
  %result = phi i64 [ %sum, %add ], [ %product, %multiply ], [ %min, %least ],
                    [ %max, %greatest ], [ 0, %check ], [ %divided, %divide ]
  %result.at = getelementptr i64, ptr %results, i64 %i
  store i64 %result, ptr %result.at
  %i.next = add i64 %i, 1
  br label %loop
exit:
  ret void
}

; Makes each call whose condition isn't negative. It has a kernel's prototype. Returns 0, or 1 more
; than the position of the call that failed, whose status is then in the first value.
define i32 @tensorc_run_sequence(ptr %frame.at) nounwind {
entry:
  %frame = load %frame, ptr %frame.at
  %formulas = extractvalue %frame %frame, 0
  %formula_count = extractvalue %frame %frame, 1
  %first = extractvalue %frame %frame, 2
  %calls = extractvalue %frame %frame, 3
  %count = extractvalue %frame %frame, 4
  %seconds = extractvalue %frame %frame, 5
  %loan = getelementptr %frame, ptr %frame.at, i64 0, i32 6
  %values = getelementptr %frame, ptr %frame.at, i64 0, i32 7
  call void @tensorc_scratch_lend(ptr %loan)
  call void @evaluate(ptr %formulas, i64 %formula_count, ptr %values, i64 %first)
  %is_timed = icmp ne ptr %seconds, null
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %next ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %fetch, label %exit
fetch:
  %call.at = getelementptr %call, ptr %calls, i64 %i
  %call = load %call, ptr %call.at
  %kernel = extractvalue %call %call, 0
  %when.position = extractvalue %call %call, 1
  %words.position = extractvalue %call %call, 2
  %words = getelementptr i64, ptr %values, i64 %words.position
  %when.at = getelementptr i64, ptr %values, i64 %when.position
  %when = load i64, ptr %when.at
  %holds = icmp sge i64 %when, 0
  br i1 %holds, label %choose, label %next
choose:
  br i1 %is_timed, label %timed, label %plain
timed:
  %seconds.at = getelementptr double, ptr %seconds, i64 %i
  %timed.status = call i32 @tensorc_time(ptr %kernel, ptr %words, i64 1, ptr %seconds.at)
  br label %check
plain:
  %plain.status = call i32 %kernel(ptr %words)
  br label %check
check:
  %status = phi i32 [ %timed.status, %timed ], [ %plain.status, %plain ]
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %fail
next:
  %i.next = add i64 %i, 1
  br label %loop
fail:
  %wide = sext i32 %status to i64
  store i64 %wide, ptr %values
  br label %exit
exit:
  %failed = phi i64 [ -1, %loop ], [ %i, %fail ]
  call void @tensorc_scratch_lend(ptr null)
  %next.position = add i64 %failed, 1
  %result = trunc i64 %next.position to i32
  ret i32 %result
}
