-- The time until the next free turn.
local gap, longest_wait, size, ahead, own_wait

local function open()
  gap, longest_wait = struct.unpack('<dd', order, own_terms)
  require_ours(not stored or #state == 2)
  size, ahead = math.huge, max((state[2] or 0) - elapsed, 0)
  -- To the nanosecond, as in a local queue. Gaps that add up to the longest wait must not exceed it.
  own_wait = floor(ahead * 1000 + 0.5) / 1000
end

local function room() return own_wait <= longest_wait and needed or -1 end

local function take(amount)
  ahead = ahead + amount * gap
  return 0, 0
end

local function amend() end

local function snapshot()
  state = { now, ahead }
  return 0
end

local function forecast() return own_wait, 0, ahead end

