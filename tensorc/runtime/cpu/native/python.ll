; These are the parts of the native library that Python's process has, and an exported one lacks.

declare ptr @PyLong_FromLong(i64)

; A built-in function of no arguments, which is several times quicker to call than ctypes.
define ptr @tensorc_num_threads_object(ptr %self, ptr %unused) nounwind {
  %count = call i32 @tensorc_get_num_threads()
  %wide = sext i32 %count to i64
  %object = call ptr @PyLong_FromLong(i64 %wide)
  ret ptr %object
}

define i32 @tensorc_has_opened_team() nounwind {
  %threads = load i64, ptr @team_threads
  %has_opened = icmp ne i64 %threads, 0
  %answer = zext i1 %has_opened to i32
  ret i32 %answer
}

; Takes the functions of team.ll. With no `start`, only the default count follows `size`.
define void @tensorc_set_team(ptr %size, ptr %start, ptr %end, ptr %thread, ptr %is_active) nounwind {
  call i32 @pthread_once(ptr @pool_once, ptr @watch_for_fork)
  store ptr %size, ptr @team_size
  store ptr %start, ptr @team_start
  store ptr %end, ptr @team_end
  store ptr %thread, ptr @team_thread
  store ptr %is_active, ptr @team_is_active
  fence release
  %has_team = icmp ne ptr %start, null
  store i1 %has_team, ptr @has_team
  ret void
}
