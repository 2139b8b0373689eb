-- Marks: pairs of (last moment at which a grant may be spent, its size), oldest first. Each counts
-- until that moment is a period old. A debt takes all room as soon as there is any.
local size, period, slice, first, last, used

local function is_same_slice(one, other)
  return floor((now + one) / slice) == floor((now + other) / slice)
end

-- A small limit is kept call by call, and a large one in a hundred slices.
local function record(at, amount)
  local newest = last >= first and state[last]
  local spent_by = newest and max(newest, at + life) or at + life
  if newest == spent_by or (newest and (size > 100 or last - first >= 200) and is_same_slice(newest, spent_by)) then
    state[last], state[last + 1] = spent_by, state[last + 1] + amount
  else
    last = last + 2
    state[last], state[last + 1] = spent_by, amount
  end
  used = used + amount
end

-- Drops what has expired by then, and pays with the room that there is.
local function book(at)
  while first <= last and state[first] + period <= at do
    used, first = used - state[first + 1], first + 2
  end
  local amount = min(size - used, owed)
  if amount > 0 then
    owed = owed - amount
    record(at, amount)
  end
end

local function pay_until(to)
  while owed > 0 and first <= last and state[first] + period <= to do
    -- In each whole cycle, a full window pays its own total and comes out the same.
    local cycles = used == size and floor(min(owed / size, (to - state[last] + life) / (period + life))) or 0
    if cycles > 0 then
      for at = first, last, 2 do state[at] = state[at] + cycles * (period + life) end
      owed = owed - cycles * size
    else
      book(state[first] + period)
    end
  end
end

local function open()
  size, period = struct.unpack('<dd', order, own_terms)
  first, last, used, slice = 2, #state - 1, 0, period / 100
  require_ours(last % 2 == 0)
  for at = 2, last, 2 do
    local amount = state[at + 1]
    if amount < 1 or amount % 1 ~= 0 then require_ours(false) end
    state[at], used = state[at] - elapsed, used + amount
  end
  require_ours(owed % 1 == 0)
  local before = owed
  pay_until(0)
  book(0)
  is_changed = is_changed or owed ~= before
end

local function room()
  if owed > 0 or size - owed == 0 then return -1 end
  return max(size - used, 0) - owed
end

local function take(amount)
  -- A grant pays for what there is no room for.
  local granted = min(max(amount - max(size - used, 0), 0), max(-owed, 0))
  owed = owed + granted
  if amount == granted then return now + life, now + life end
  record(0, amount - granted)
  return now + state[last], now + state[last]
end

local function amend(edit, amount, ticket)
  if edit == COUNT and amount > 0 then
    take(amount)
  elseif edit == CHARGE then
    owed = min(owed + amount, MOST_OWED)
  elseif edit == GRANT then
    owed = max(owed - amount, -MOST_OWED)
  elseif edit == RESET then
    first, used, owed = last + 2, 0, 0
  else
    -- It goes back only to the mark that was charged.
    local at, charged = first, ticket - now
    while at <= last and state[at] < charged do at = at + 2 end
    if at <= last and charged + period > 0
        and (state[at] == charged or (size > 100 and is_same_slice(state[at], charged))) then
      amount = min(amount, state[at + 1])
      state[at + 1], used = state[at + 1] - amount, used - amount
      if state[at + 1] == 0 then
        table.remove(state, at)
        table.remove(state, at)
        last = last - 2
      end
    end
  end
  book(0)
end

local function snapshot()
  if first > 2 then
    state = { unpack(state, first - 1, last + 1) }
    first, last = 2, last - first + 2
  end
  state[1] = now
  return max(owed, 0)
end

local function time_of_room(cost, soonest)
  local left, level, at = used, max(size - min(owed, 0) - cost, 0), first
  while at <= last and left > level do
    left, soonest, at = left - state[at + 1], max(soonest, state[at] + period), at + 2
  end
  return soonest
end

local function forecast(cost, other_cost)
  local paid_by = 0
  if owed > 0 and size > 0 then
    pay_until(math.huge)
    paid_by = max(state[last] - life, 0)
  end
  return time_of_room(cost, paid_by), time_of_room(other_cost, paid_by), last >= first and state[last] + period or 0
end

