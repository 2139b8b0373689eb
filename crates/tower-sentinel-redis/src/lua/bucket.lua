-- The tokens that are missing, then pairs of (when a lease lapses, its size), oldest first. Leased
-- tokens are not replaced before they lapse, or they could be spent on top of a full bucket.
-- `owed` is 1 while what is missing above the burst is a debt, and not the mark of a lowered limit.
-- `missing` is as of the time `since`, from which the leases count too.
local rate, size, tolerance, missing, since

local function missing_now()
  if missing < 0 then return missing end
  local level, leased, from = missing, 0, 0
  for at = 3, #state, 2 do leased = leased + state[at + 1] end
  for at = 3, #state, 2 do
    if state[at] > -since then break end
    level, from = max(level - (state[at] - from) * rate, leased), state[at]
    leased = leased - state[at + 1]
  end
  level = max(level - (-since - from) * rate, leased)
  return level > tolerance and level or 0
end

local function advance()
  local leases = { now, 0 }
  for at = 3, #state, 2 do
    if state[at] > -since then
      leases[#leases + 1] = state[at] + since
      leases[#leases + 1] = state[at + 1]
    end
  end
  missing = missing_now()
  state, since = leases, 0
end

local function open()
  rate, size = struct.unpack('<dd', order, own_terms)
  -- Forgives rounding, as a local bucket does, so that a token is there exactly when it is due.
  tolerance = size * 1e-13
  require_ours(not stored or #state % 2 == 0)
  missing, since = state[2] or 0, -elapsed
  if owed <= 0 and size > 0 then missing = min(missing, size) end
  if owed < 0 then
    advance()
    -- A node that knows no grants may have spent meanwhile.
    missing, is_changed = missing + owed, is_changed or missing > 0
  end
end

local function room()
  local tokens = size + tolerance - missing_now()
  return (tokens > 0) and floor(tokens) or -1
end

-- A call's ticket is the time at which the refill alone would have made up for it.
local function take(amount)
  advance()
  missing = missing + amount
  local lapses = #state > 2 and max(state[#state - 1], life) or life
  if amount > needed then
    state[#state + 1] = lapses
    state[#state + 1] = amount - needed
  end
  return now + (missing > 0 and ceil(min(missing / rate, 2 ^ 52)) or 0), now + lapses
end

local function amend(edit, amount, ticket)
  if edit == REFUND and missing < 0 then
    missing = missing - amount
  elseif edit == REFUND then
    -- What the refill may have made up for must not be given back a second time.
    missing = max(missing - min(amount, max(ticket - now - since, 0) * rate), 0)
  else
    advance()
    if edit == RETURN then
      for at = 3, #state, 2 do
        if now + state[at] == ticket and state[at + 1] >= amount then
          state[at + 1] = state[at + 1] - amount
          break
        end
      end
      missing = max(missing - max(amount - max(now - ticket, 0) * rate, 0), min(missing, 0))
    elseif edit == COUNT then
      missing = missing + amount
    elseif edit == CHARGE then
      missing, owed = min(missing + amount, size + MOST_OWED), 1
    elseif edit == GRANT then
      missing, owed, state = max(missing - amount, -MOST_OWED), 1, { now, 0 }
    else
      missing, owed, state = 0, 0, { now, 0 }
    end
  end
end

local function snapshot()
  state[1], state[2] = now + since, max(missing, 0)
  owed = missing < 0 and missing or (owed > 0 and missing > size and 1 or 0)
  return max(ceil(missing_now() - size - tolerance), 0)
end

local function forecast(cost, other_cost)
  advance()
  local function time_of_room(amount) return max(missing + amount - size - tolerance / 2, 0) / rate end
  local wait, leased = time_of_room(cost), 0
  for at = 3, #state, 2 do leased = leased + state[at + 1] end
  if leased > 0 and leased + cost > size then wait = max(wait, state[3]) end
  -- Under a flood, let a few tokens gather, so that each is not fetched alone.
  if extra > 0 and wait > 0 then wait = max(wait, life / 10) end
  return wait, other_cost <= size and time_of_room(other_cost) or 0, max(missing, 0) / rate + life
end

