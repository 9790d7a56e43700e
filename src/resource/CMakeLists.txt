dsec_library(dsec_resource
  cgroup_cpuset.c cgroup_freezer.c cgroup_layout.c cgroup_limits.c cgroup_reclaim.c cgroup_root.c cgroup_scope.c
  cgroup_slots.c cgroup_tree.c core_cookie.c disk_count.c disk_orphans.c disk_quota.c disk_survey.c disk_walk.c
  disk_watch.c governor.c governor_actions.c governor_readings.c working_set.c control/harvest.c control/intake.c
  control/rationing.c control/shares.c)
target_link_libraries(dsec_resource PUBLIC dsec_base Threads::Threads m)
