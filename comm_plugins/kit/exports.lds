{
  global: lockstep_comm_plugin;
  local: *;
};
