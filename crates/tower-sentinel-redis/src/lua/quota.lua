-- What is used, which is below zero after a grant, and the start of its period.
local size, mean_period, start, finish, used

local function pay()
  local paid = max(min(owed, size - used), 0)
  used, owed = used + paid, owed - paid
end

local function open()
  local earlier, later
  size, mean_period, earlier, start, finish, later = struct.unpack('<dddddd', order, own_terms)
  if now < earlier or now >= later then
    error({ err = "CLOCK this node's date and Redis's differ by more than the quota's period" })
  elseif now < start then
    start, finish = earlier, start
  elseif now >= finish then
    start, finish = finish, later
  end
  require_ours(not stored or #state == 3)
  local written = state[1]
  used = state[2] or 0

  local owed_before = owed
  if written < start then
    pay()
    local between = max(floor((start - state[3]) / mean_period + 0.5) - 1, 0)
    used, owed = 0, max(owed - size * between, 0)
  elseif written >= finish and state[3] <= finish then
    -- Redis's clock has stepped back, and the count stays.
    start, finish = finish, finish + mean_period
  end
  pay()
  is_changed = is_changed or owed ~= owed_before
  -- A token must be spent in the period that it counts in.
  life = min(life, finish - now)
end

local function room()
  if owed > 0 or (size == 0 and used >= 0) or used > size then return -1 end
  return size - used
end

local function take(amount)
  used = used + amount
  return max(now, start), max(now, start)
end

local function amend(edit, amount, ticket)
  if edit == COUNT then
    used = used + amount
  elseif edit == CHARGE then
    owed = min(owed + amount, MOST_OWED)
  elseif edit == RESET then
    used, owed = 0, 0
  elseif edit == GRANT or ticket >= start then
    used = used - amount
  end
  pay()
end

local function snapshot()
  state = { max(now, start), used, start }
  return owed
end

-- Months and days differ in length, so the node works out the end of a debt exactly. Here it is
-- never too soon, and only holds back a second ban. The count is kept an hour into the next period,
-- in case the clock steps back.
local function forecast(cost)
  local left, periods = finish - now, ceil(max(owed + cost - size, 0) / max(size, 1))
  local margin = mean_period > 3600e6 and periods > 0 and mean_period / 10 or 0
  local wait = room() >= cost and 0 or left + periods * mean_period + margin
  return wait, left, left + ceil(owed / max(size, 1)) * mean_period * 1.1 + 3600e6
end

