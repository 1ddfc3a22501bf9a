; A rotation gives a kernel the next copy of its constants on each call. See runtime/rotation.py.

; kernel, its words, the positions of the words that move, their count, the bytes from one copy to
; the next, the number of copies, and the copy that the words point to.
%rotation = type { ptr, ptr, ptr, i64, i64, i64, i64 }

; Takes the place of a kernel in `tensorc_time`, with a rotation in the place of its words.
define i32 @tensorc_rotate(ptr %state) nounwind {
entry:
  %rotation = load %rotation, ptr %state
  %kernel = extractvalue %rotation %rotation, 0
  %words = extractvalue %rotation %rotation, 1
  %positions = extractvalue %rotation %rotation, 2
  %count = extractvalue %rotation %rotation, 3
  %stride = extractvalue %rotation %rotation, 4
  %copies = extractvalue %rotation %rotation, 5
  %current = extractvalue %rotation %rotation, 6
  %after = add i64 %current, 1
  %wraps = icmp eq i64 %after, %copies
  %next = select i1 %wraps, i64 0, i64 %after
  %current.at = getelementptr %rotation, ptr %state, i64 0, i32 6
  store i64 %next, ptr %current.at
  %steps = sub i64 %next, %current
  %bytes = mul i64 %steps, %stride
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %move ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %move, label %call
move:
  %position.at = getelementptr i64, ptr %positions, i64 %i
  %position = load i64, ptr %position.at
  %word.at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %word.at
  %moved = add i64 %word, %bytes
  store i64 %moved, ptr %word.at
  %i.next = add i64 %i, 1
  br label %loop
call:
  %status = call i32 %kernel(ptr %words)
  ret i32 %status
}
