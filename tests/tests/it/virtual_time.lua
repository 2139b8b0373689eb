-- Goes before a script, and makes its last argument the time in microseconds. Keys expire by that
-- time too, so a slow test loses none and an expiry that comes too soon still shows.
local real, virtual_now = redis, tonumber(table.remove(ARGV))
local redis = {}
function redis.call(command, key, ...)
  if command == 'TIME' then
    return { tostring(math.floor(virtual_now / 1000000)), tostring(virtual_now % 1000000) }
  elseif command == 'SET' then
    local value, unit, milliseconds = ...
    assert(unit == 'PX' and tonumber(milliseconds) > 0, 'every key must expire')
    real.call('HSET', key, 'value', value, 'expires', string.format('%d', virtual_now + milliseconds * 1000))
    return { ok = 'OK' }
  elseif command == 'PTTL' then
    return (real.call('HGET', key, 'expires') - virtual_now) / 1000
  elseif command == 'GET' then
    local held = real.call('HMGET', key, 'value', 'expires')
    return held[1] and virtual_now <= tonumber(held[2]) and held[1]
  end
  return real.call(command, key, ...)
end
redis.pcall = redis.call

