-- Drops those of tallyflow's publications that no engine needs, and withdraws those that would make the server refuse
-- an application's updates. It goes on for as long as the process :pid lives, which follows the tables.
do $$
declare
  publication record;
  follower text;
  goes_on bool;
  -- Which transactions had ended at this pass and at the last. The catalog is as it was unless another has.
  transactions text;
  earlier_transactions text;
begin
  loop
    goes_on := exists (select from pg_stat_get_activity(:pid) where pid = :pid);
    earlier_transactions := transactions;
    transactions := pg_current_snapshot();
    for publication in
      select oid, pubname, pubupdate or pubdelete as needs_identity, to_jsonb(p) ->> 'pubgencols' as generated
      from pg_publication p
      where pubname ~ '^tallyflow_([0-9a-f]{16}_)?[0-9]+(_inserts)?$' and pg_has_role(pubowner, 'USAGE')
    loop
      follower := substring(publication.pubname from '^tallyflow_([0-9a-f]{16})_');
      begin
        -- A follower holds its lock until it ends, and by then has made its slot permanent if it is durable.
        if follower is not null and pg_try_advisory_xact_lock(('x' || follower)::bit(64)::int8) then
          if not exists (select from pg_replication_slots where slot_name = 'tallyflow_' || follower and not temporary) then
            execute format('drop publication %I', publication.pubname);
            continue;
          end if;
        end if;

        continue when not publication.needs_identity or transactions = earlier_transactions;
        if exists (
          with recursive tree (oid) as (
            select prrelid from pg_publication_rel where prpubid = publication.oid
            union all
            select inhrelid from tree join pg_inherits on inhparent = tree.oid
          )
          select from tree join pg_class c using (oid)
          -- A new partition has the default identity, whatever its parent has.
          cross join lateral (select case when relkind = 'p' then 'd' else relreplident::text end) as wanted (identity)
          left join pg_index on indrelid = c.oid and indimmediate and indisvalid
            and case identity when 'd' then indisprimary when 'i' then indisreplident else false end
          where (identity <> 'f' and indrelid is null)
            -- From version 18, the generated columns of an identity must be published.
            or publication.generated is not null and exists (
              select from pg_attribute where attrelid = c.oid and not attisdropped
                and attgenerated::text not in ('', publication.generated) and (identity = 'f' or attnum = any (indkey))
            )
        ) then
          if follower is null or publication.pubname like '%inserts' then
            -- A dataset that takes inserts only can go on with what is left.
            execute format('alter publication %I set (publish = ''insert, truncate'')', publication.pubname);
          else
            execute format('drop publication %I', publication.pubname);
          end if;
        end if;
      exception when undefined_object or internal_error or lock_not_available then
        -- Another session is doing the same.
      end;
      commit;
    end loop;
    exit when not goes_on;
    -- No transaction lasts, so none holds back a vacuum.
    commit;
    perform pg_sleep(0.5);
    commit;
  end loop;
end
$$
