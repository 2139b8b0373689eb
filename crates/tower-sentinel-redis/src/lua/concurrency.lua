-- For each node that holds permits or waits: its number, its last order's serial and time, what it
-- holds, what its first waiting call wants, and since when it has waited for a permit.
local PERMITS_LAST, WISH_LASTS = 4500000, 250000
local size, node, serial, held, wanted, others, used, waits_since, is_stale

local function open()
  size, node, serial, held, wanted = struct.unpack('<ddddd', order, own_terms)
  require_ours(#state % 6 == 1)
  others, used, waits_since, is_stale = { now }, 0, now, false
  for at = 2, #state, 6 do
    local its_node, its_serial, seen, its_held, its_wanted, its_since = unpack(state, at, at + 5)
    seen = min(seen, now)
    if now - seen > WISH_LASTS then its_wanted = 0 end
    if its_node == node and its_serial <= serial then
      is_changed = true
      if its_wanted > 0 then waits_since = its_since end
    elseif now - seen < PERMITS_LAST and its_held + its_wanted > 0 then
      -- An order can come late over a connection that the node has given up.
      is_stale, used = is_stale or its_node == node, used + its_held
      local last = #others
      others[last + 1], others[last + 2], others[last + 3] = its_node, its_serial, seen
      others[last + 4], others[last + 5], others[last + 6] = its_held, its_wanted, its_since
    end
  end
  is_changed, only_reads = is_changed or held + wanted > 0, false
end

-- A permit is kept for each node that has waited longer, so that nodes take turns.
local function room()
  local free = size - used - held
  for at = 2, #others, 6 do
    if others[at + 5] < waits_since then free = free - others[at + 4] end
  end
  return (is_stale or size == 0) and -1 or max(free, 0)
end

local function take(amount)
  held, waits_since = held + amount, now
  -- Its line has moved, and it says so if it still waits.
  wanted = amount < needed and wanted or 0
  return 0, 0
end

local function amend() end

local function snapshot()
  state = others
  if held + wanted > 0 and not is_stale then
    state = { now, node, serial, now, held, wanted, waits_since }
    for at = 2, #others do state[#state + 1] = others[at] end
  end
  return 0
end

local function forecast() return 0, 0, PERMITS_LAST end

