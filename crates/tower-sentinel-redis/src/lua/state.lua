-- The start of every budget's script. Times are in microseconds.
--
-- A key holds a MessagePack array: Redis's time at the last write, then the script's own numbers.
-- Times in those are relative to that write, so a clock that steps back costs nothing.
local least, needed, extra, life = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local stored = redis.call('GET', KEYS[1])
local state = stored and cmsgpack.unpack(stored) or { now }
local stepped_back = now < state[1]
local elapsed = math.max(now - state[1], 0)

-- How much of the order fits in `room`. Short of what is needed, only whole calls are of use.
local function grant(room)
  if room < least then return 0 end
  if room < needed then return room - room % least end
  return math.min(needed + extra, room)
end

-- A refusal changes nothing, so it writes nothing.
local function finish(granted, wait, new_state, matters_for)
  if granted > 0 or stepped_back then
    redis.call('SET', KEYS[1], cmsgpack.pack(new_state), 'PX', string.format('%d', math.min(matters_for / 1000 + 1000, 1e12)))
  end
  return { granted, math.ceil(wait) }
end

