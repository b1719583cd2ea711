{
  global:
    lockstep_*;
  local:
    *;
};
