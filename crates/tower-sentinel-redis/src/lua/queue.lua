-- The time until the next free slot.
local gap, longest_wait = tonumber(ARGV[5]), tonumber(ARGV[6])
local wait = math.max((state[2] or 0) - elapsed, 0)
local granted = wait <= longest_wait and needed or 0
local ahead = wait + granted * gap
return finish(granted, wait, { now, ahead }, ahead)
