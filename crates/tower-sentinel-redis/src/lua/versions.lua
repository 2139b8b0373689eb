-- The shared rules: a hash of `head`, and of `N:time`, `N:author` and `N:text` for each version that
-- is kept. Times are in microseconds.
local action, kept = ARGV[1], tonumber(ARGV[2])
local head = redis.call('HGET', KEYS[1], 'head') or (redis.call('EXISTS', KEYS[1]) == 0 and '0')
if not (head and head:match('^%d+$') and #head < 16) then error({ err = 'FOREIGN it holds what is not our rules' }) end
head = tonumber(head)

local function field(number, name) return string.format('%d:%s', number, name) end

local function about(number)
  local held = redis.call('HMGET', KEYS[1], field(number, 'time'), field(number, 'author'))
  return held[1] and { number, held[1], held[2] }
end

local function put(number, time, author, text)
  redis.call('HSET', KEYS[1], field(number, 'time'), time, field(number, 'author'), author,
    field(number, 'text'), text, 'head', string.format('%d', math.max(number, head)))
  for old = head - kept + 1, math.min(number - kept, head) do
    redis.call('HDEL', KEYS[1], field(old, 'time'), field(old, 'author'), field(old, 'text'))
  end
end

if action == 'list' then
  local versions = {}
  for number = head, math.max(head - kept + 1, 1), -1 do versions[#versions + 1] = about(number) or nil end
  return versions
elseif action == 'publish' then
  -- It returns whether the edit won, and the newest version. An edit may be sent twice.
  local based_on, edit, author, text = tonumber(ARGV[3]), ARGV[4], ARGV[5], ARGV[6]
  if redis.call('HGET', KEYS[1], 'edit') == edit then return { 1, about(head) } end
  if based_on and based_on ~= head then return { 0, about(head) } end
  if redis.call('HGET', KEYS[1], field(head, 'text')) == text then return { 1, about(head) } end
  local time = redis.call('TIME')
  put(head + 1, string.format('%d', time[1] * 1000000 + time[2]), author, text)
  redis.call('HSET', KEYS[1], 'edit', edit)
  return { 1, about(head + 1) }
else
  -- A version that Redis has lost. A new node may have seeded the namespace meanwhile.
  local number, time = tonumber(ARGV[3]), ARGV[4]
  local held = about(number)
  if number > head - kept and (not held or (number == 1 and tonumber(time) < tonumber(held[2]))) then
    put(number, time, ARGV[5], ARGV[6])
  end
  return 0
end
