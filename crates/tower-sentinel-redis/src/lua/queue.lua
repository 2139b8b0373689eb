-- The time until the next free slot.
local gap, longest_wait = tonumber(ARGV[5]), tonumber(ARGV[6])
local exact_wait = math.max((state[2] or 0) - elapsed, 0)
-- To the nanosecond, as in a local queue. Gaps that add up to the longest wait must not exceed it.
local wait = math.floor(exact_wait * 1000 + 0.5) / 1000
local granted = wait <= longest_wait and needed or 0
local ahead = exact_wait + granted * gap
return finish(granted, wait, { now, ahead }, ahead)
